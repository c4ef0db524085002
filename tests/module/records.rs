// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The records of regions and failures, and their text.

use crate::bindings::{rs_pid_namespace, rs_reader};
use crate::doubles::gpu::{self, PAGE_SIZE};
use crate::doubles::kernel::{
    ALLOCATIONS_LEFT, COMM, CONTAINER, HOST_NAMESPACE, LOG, NAMESPACE_OWNER, NO_SCATTERLIST, PID,
    PID_NAMESPACE, TIME, USER,
};
use crate::runtime::{Errno, Process};
use crate::stats::state::Outcome;
use crate::stats::{
    Cause, Failure, Failures, Identity, Recorder, Regions, Span, Stats, Status, Step,
};
use crate::support::{pin, pins, read, read_as, seeded, values, with_gpu_memory, Refusal};
use proptest::collection::vec;
use proptest::prelude::*;
use std::ops::Range;

fn status(stats: &Stats) -> String {
    const IDENTITY: Identity = Identity {
        version: "1",
        runtime: "r",
        backend: "b",
        pins: "p",
        persistent_api_default: 0,
        max_region_bytes: 1,
    };
    read(Status(stats.clone(), IDENTITY), 0)
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn the_files_list_exactly_the_live_regions(
        steps in vec(prop::option::weighted(0.4, any::<prop::sample::Index>()), 0..200),
    ) {
        let (stats, _module) = with_gpu_memory(0..PAGE_SIZE);
        let mut live = Vec::new();
        for (len, step) in (1u64..).zip(steps) {
            match step {
                Some(index) if !live.is_empty() => drop(live.remove(index.index(live.len()))),
                _ => live.push((len, pin(0, len).unwrap())),
            }
        }
        let text = read(Regions(stats.clone()), 0);
        let mut listed: Vec<u64> =
            values(&text, "length").iter().map(|len| len.parse().unwrap()).collect();
        listed.sort();
        prop_assert!(listed.iter().eq(live.iter().map(|(len, _)| len)));
        let count = live.len() as u64;
        let pinned = format!("regions={count}\npinned_bytes={}\n", count * PAGE_SIZE);
        prop_assert!(status(&stats).contains(&pinned));
    }

    #[test]
    fn each_of_four_users_keeps_its_latest_eight_failures(users in vec(1..=4u32, 0..150)) {
        let (stats, _module) = with_gpu_memory(0..PAGE_SIZE);
        for &user in &users {
            USER.set(user);
            pin(0, 0).err();
        }
        for reader in 1..=4 {
            let ids = (1..).zip(&users).filter(|(_, user)| **user == reader);
            let ids: Vec<String> = ids.map(|(id, _): (u32, _)| id.to_string()).collect();
            let text = read(Failures(stats.clone()), reader);
            let kept = values(&text, "id");
            prop_assert!(kept.len() >= ids.len().min(8));
            prop_assert_eq!(&ids[ids.len() - kept.len()..], kept);
        }
    }

    #[test]
    fn a_name_is_one_printable_word_that_can_be_decoded(name in vec(1..=255u8, 0..=16)) {
        COMM.set(std::array::from_fn(|index| name.get(index).copied().unwrap_or(0)));
        let text = Process::current().name.to_string();
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"=#'\"$`;".contains(&byte);
        prop_assert!(text.bytes().all(is_plain));
        let mut parts = text.split("\\x");
        let mut decoded = parts.next().unwrap().as_bytes().to_vec();
        for part in parts {
            decoded.push(u8::from_str_radix(&part[..2], 16).unwrap());
            decoded.extend(part[2..].bytes());
        }
        prop_assert_eq!(decoded, name);
    }
}

#[test]
fn a_failure_has_the_documented_format() {
    let (stats, _module) = with_gpu_memory(0..PAGE_SIZE);
    pin(0x10, 0).err();
    assert_eq!(
        read(Failures(stats), 0),
        "id=1 time=1000000000 pid=42 uid=0 comm=test address=0x10 length=0 outcome=failed step=pin \
         cause=empty-range errno=22 # the length is zero; register at least one byte\n"
    );
    assert_eq!(LOG.with_borrow(Vec::len), 1);
}

/// Has each of `pids` make a refusal, and returns the new lines of the log.
fn logged(stats: &Stats, pids: Range<i32>, cause: Cause) -> Vec<String> {
    for pid in pids {
        PID.set(pid);
        let recorder = Recorder::new(
            stats,
            Span {
                start: 0x7f00,
                len: 9,
            },
        );
        recorder.refuse(
            Outcome::Declined,
            Step::Pin,
            Failure::from(cause).at(0x7f00),
        );
    }
    LOG.take()
}

#[test]
fn a_decline_is_logged_with_its_process_and_without_its_address() {
    USER.set(1000);
    assert_eq!(
        logged(&Stats::new().unwrap(), 7..8, Cause::EmptyRange),
        ["test[7]: pin declined: empty-range, errno 22: the length is zero; register at least one byte (uid 1000, 9 bytes)"]
    );
}

#[test]
fn the_log_takes_a_burst_and_then_a_line_a_minute_which_counts_the_rest() {
    let stats = Stats::new().unwrap();
    let count = |pids| logged(&stats, pids, Cause::NotGpuMemory).len();
    assert_eq!([count(1..2), count(1..2), count(2..50)], [1, 0, 9]);
    assert_eq!(logged(&stats, 1..2, Cause::Bar1Full).len(), 1);

    TIME.set(TIME.get() + 60);
    let [line] = logged(&stats, 50..60, Cause::NotGpuMemory)
        .try_into()
        .unwrap();
    assert!(line.ends_with("; 39 more were not logged)"), "{line}");
    TIME.set(TIME.get() - 86_400);
    assert_eq!(count(1..50), 10);
}

#[test]
fn no_number_of_uids_or_namespaces_floods_the_log_or_silences_another_user() {
    let stats = Stats::new().unwrap();
    NAMESPACE_OWNER.set(1000);
    let flood = (1..2000).map(|n| {
        USER.set(100_000 + n);
        CONTAINER.set(n);
        logged(&stats, n as i32..n as i32 + 1, Cause::NotGpuMemory).len()
    });
    assert_eq!(flood.sum::<usize>(), 10);

    NAMESPACE_OWNER.set(0);
    for (user, container) in [(1001, 0), (0, 5000), (0, 5001), (1000, 5002), (1000, 5003)] {
        USER.set(user);
        CONTAINER.set(container);
        assert_eq!(logged(&stats, 1..50, Cause::NotGpuMemory).len(), 10);
    }
}

#[test]
fn every_explanation_fits_a_line_of_the_log() {
    let (stats, _module) = with_gpu_memory(0..PAGE_SIZE);
    COMM.set([0xff; 16]);
    PID.set(i32::MAX);
    USER.set(u32::MAX);
    let recorder = Recorder::new(
        &stats,
        Span {
            start: 0,
            len: u64::MAX,
        },
    );
    for seconds in [0, 0, 60] {
        LOG.take();
        TIME.set(TIME.get() + seconds);
        for cause in Cause::ALL {
            recorder.refuse(Outcome::Declined, Step::Export, (*cause).into());
        }
    }
    let log = LOG.take();
    assert_eq!(log.len(), Cause::ALL.len());
    assert!(
        log.iter().all(|line| line.ends_with("not logged)")),
        "{log:#?}"
    );
}

#[test]
fn a_reader_in_a_container_sees_only_its_own_pid_namespace() {
    let (stats, _module) = with_gpu_memory(0..PAGE_SIZE);
    let container = |init_start_time, inode| rs_pid_namespace {
        init_start_time,
        inode,
    };
    // The last has the inode number of one that has ended.
    let all = [
        HOST_NAMESPACE,
        container(5, 100),
        container(6, 101),
        container(9, 100),
    ];
    let _regions = [0, 1, 2].map(|index| {
        PID_NAMESPACE.set(all[index]);
        PID.set(index as i32 + 1);
        pin(0, 0).err();
        pin(0, 1).unwrap()
    });
    for (index, euid, has_host_sys_admin, pids) in [
        (0, 0, false, &["1", "2", "3"][..]),
        (1, 0, false, &["2"]),
        (1, 0, true, &["1", "2", "3"]),
        (1, 1000, true, &[]),
        (3, 0, false, &[]),
    ] {
        let reader = rs_reader {
            pid_namespace: all[index],
            euid,
            has_host_sys_admin,
        };
        assert_eq!(
            values(&read_as(Regions(stats.clone()), reader), "pid"),
            pids
        );
        assert_eq!(
            values(&read_as(Failures(stats.clone()), reader), "pid"),
            pids
        );
    }
}

#[test]
fn the_manual_names_every_key() {
    let manual = include_str!("../../Documentation/reference.md");
    let (stats, _module) = with_gpu_memory(0..PAGE_SIZE);
    let _region = pin(0, 1).unwrap();
    pin(0, 0).err();
    let text = status(&stats) + &read(Regions(stats.clone()), 0) + &read(Failures(stats), 0);
    for (key, _) in text
        .split_whitespace()
        .filter_map(|field| field.split_once('='))
    {
        let word = key.trim_start_matches("cause.");
        assert!(
            manual.contains(&format!("`{word}`")),
            "{word} is not documented"
        );
    }
}

#[test]
fn the_manual_has_each_cause_with_the_modules_errno_and_words_and_no_other() {
    let manual = include_str!("../../Documentation/reference.md");
    let (_, section) = manual.split_once("## Causes").unwrap();
    let rows: Vec<_> = section
        .lines()
        .take_while(|line| !line.starts_with("## "))
        .filter(|it| it.starts_with("| `"))
        .collect();
    assert_eq!(rows.len(), Cause::ALL.len());
    for (row, cause) in rows.iter().zip(Cause::ALL) {
        let stats = Stats::new().unwrap();
        let errno = Recorder::new(&stats, Span { start: 0, len: 0 }).fail(Step::Pin, *cause);
        let record = read(Failures(stats), 0);
        let (fields, explanation) = record.trim_end().split_once(" # ").unwrap();
        let start = format!("| `{}` | ", values(fields, "cause")[0]);
        let end = format!("({}) | {explanation} |", errno.number());
        assert!(
            row.starts_with(&start) && row.ends_with(&end),
            "{row}\n{record}"
        );
    }
}

#[test]
fn a_table_that_cannot_grow_refuses_the_newcomer_and_keeps_the_rest() {
    let (stats, _module) = with_gpu_memory(0..PAGE_SIZE);
    let _regions: Vec<_> = (0..16).map(|_| pin(0, 1).unwrap()).collect();
    ALLOCATIONS_LEFT.set(0);
    assert_eq!(pin(0, 1).err(), Some(Refusal::Failed(Errno::ENOMEM)));
    assert_eq!(
        (pins().len(), read(Regions(stats), 0).lines().count()),
        (16, 16)
    );
}

#[test]
fn a_region_is_mapped_only_once_and_only_while_pinned() {
    let _module = with_gpu_memory(0..PAGE_SIZE);
    let mut region = pin(0, 1).unwrap();
    NO_SCATTERLIST.set(true);
    assert_eq!(region.dma_map().err(), Some(Errno::ENOMEM));
    NO_SCATTERLIST.set(false);
    assert_eq!(region.dma_map().err(), None);
    assert_eq!(region.dma_map().err(), Some(Errno::EPROTO));
    region.put_pages();
    assert_eq!(region.dma_map().err(), Some(Errno::EPROTO));
}

#[test]
fn only_errnos_that_user_space_knows_get_through() {
    for (status, number) in [
        (-22, 22),
        (-524, 95),
        (-512, 5),
        (22, 5),
        (524, 5),
        (i32::MIN, 5),
    ] {
        assert_eq!(
            Errno::check(status).unwrap_err().number(),
            number,
            "{status}"
        );
    }
}

#[test]
fn a_table_needs_the_same_major_version_and_no_lesser_minor() {
    let _module = with_gpu_memory(0..PAGE_SIZE);
    for (found, accepted) in [
        (0x2_0003, true),
        (0x2_ffff, true),
        (0x2_0002, false),
        (0x3_0003, false),
        (0x1_0003, false),
    ] {
        gpu::state(|state| state.table_version = Some(found));
        assert_eq!(pin(0, 1).is_ok(), accepted, "{found:#x}");
    }
}
