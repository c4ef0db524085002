// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a user can make the kernel hold.

use crate::backend::{Registration, Settings};
use crate::bindings::rs_pid_namespace;
use crate::doubles::core::Claim;
use crate::doubles::gpu::{self, PAGE_SIZE};
use crate::doubles::kernel::{self, CONTAINER, PID, PID_NAMESPACE, USER};
use crate::runtime::Errno;
use crate::stats::{Failures, Regions, Stats};
use crate::support::{pin, read, values, with_gpu_memory};
use proptest::prelude::*;

const GIB: u64 = 1 << 30;

/// Registers with the callback client, and has another process deregister. False if declined.
fn make_an_orphan(len: u64) -> bool {
    PID.set(1);
    let mut claim = Claim::acquire(true, 0, len);
    claim
        .iter_mut()
        .for_each(|claim| claim.get_pages().unwrap());
    PID.set(2);
    claim.is_some()
}

#[test]
fn a_user_at_the_limit_of_orphans_gets_persistent_pins_until_the_memory_is_freed() {
    for (len, limit) in [(1, 4096), (64 * GIB, 16)] {
        gpu::reset(&[0..64 * GIB, 0..0]);
        let stats = Stats::new().unwrap();
        let _module = Registration::new(stats.clone(), Settings::new(false, false)).unwrap();
        USER.set(1000);
        assert_eq!((0..5000).take_while(|_| make_an_orphan(len)).count(), limit);
        let failures = read(Failures(stats.clone()), 0);
        assert_eq!(values(&failures, "cause"), ["too-many-orphans"]);
        assert_eq!(values(&failures, "outcome"), ["declined"]);
        assert!(pin(0, 1).is_ok());

        USER.set(1001);
        assert!(make_an_orphan(1));

        USER.set(1000);
        gpu::free(0);
        gpu::state(|state| state.allocations.push(0..GIB));
        assert!(make_an_orphan(1));
        gpu::free(0);
        assert_eq!(read(Regions(stats), 0), "");
    }
}

#[test]
fn a_user_can_make_the_driver_leak_only_so_many_tables() {
    for (len, limit) in [(1, 4096), (4 * GIB, 256)] {
        gpu::reset(&[GIB..5 * GIB, 0..0]);
        gpu::state(|state| state.loses_tables = true);
        let stats = Stats::new().unwrap();
        let _module = Registration::new(stats.clone(), Settings::new(false, false)).unwrap();
        let leak = || Claim::acquire(true, GIB, len).unwrap().get_pages();
        assert_eq!(leak(), Err(Errno::EFAULT));
        assert_eq!(values(&read(Failures(stats), 0), "cause"), ["revoked"]);
        for _ in 1..limit {
            assert_eq!(leak(), Err(Errno::EFAULT));
        }
        for len in [len, 0, 1 << 50] {
            assert!(Claim::acquire(true, GIB, len).is_none());
        }
        assert_eq!(gpu::state(|state| state.tables_lost), limit);
        assert!(pin(GIB, len).is_ok());
    }
}

#[test]
fn a_containers_leaks_count_against_the_host_but_not_against_the_heir_of_its_inode() {
    gpu::reset(&[GIB..5 * GIB, 0..0]);
    gpu::state(|state| state.loses_tables = true);
    let _module = Registration::new(Stats::new().unwrap(), Settings::new(false, false)).unwrap();
    CONTAINER.set(7);
    let leaks = [1, 2, 3, 4, 5].map(|start_time| {
        kernel::CONTAINER_START_TIME.set(start_time);
        let claims = (0..300).map_while(|_| Claim::acquire(true, GIB, 4 * GIB));
        claims
            .filter_map(|mut claim| claim.get_pages().err())
            .count()
    });
    assert_eq!(leaks, [256, 256, 256, 256, 0]);
}

#[test]
fn a_range_that_the_driver_refuses_is_not_taken_for_a_leak() {
    for always_clears in [false, true] {
        gpu::reset(&[GIB..2 * GIB, 0..0]);
        gpu::state(|state| state.always_clears = always_clears);
        let _module = Registration::new(Stats::new().unwrap(), Settings::new(false, false));
        for _ in 0..600 {
            let mut claim = Claim::acquire(true, GIB, 4 * GIB).unwrap();
            assert_eq!(claim.get_pages(), Err(Errno::EINVAL));
        }
        assert!(Claim::acquire(true, GIB, 1).unwrap().get_pages().is_ok());
    }
}

#[test]
fn orphans_count_against_both_their_user_and_their_container() {
    let as_owner = |user, container| {
        USER.set(user);
        CONTAINER.set(container);
        make_an_orphan(64 * GIB)
    };
    gpu::reset(&[0..64 * GIB, 0..0]);
    let _module = Registration::new(Stats::new().unwrap(), Settings::new(false, false)).unwrap();
    let made = |owner: fn(u32) -> (u32, u32)| {
        (1..99)
            .map(owner)
            .take_while(|it| as_owner(it.0, it.1))
            .count()
    };
    assert_eq!(made(|n| (n, 1000)), 16);
    assert_eq!(made(|n| (1000, n)), 16);
    assert_eq!(made(|_| (0, 2000)), 16);
    assert!(as_owner(0, 2001) && as_owner(0, 0));
    gpu::free(0);
}

#[test]
fn the_kernels_memory_follows_the_live_regions_and_most_of_it_is_charged() {
    let _module = with_gpu_memory(0..PAGE_SIZE);
    let idle = kernel::bytes(false);
    let mut regions: Vec<_> = (0..500).map(|_| pin(0, 1).unwrap()).collect();
    assert!(kernel::bytes(true) > kernel::bytes(false) - idle);
    let _newest = regions.pop();
    regions.clear();
    assert!(
        kernel::bytes(false) - idle < 2048,
        "{} bytes",
        kernel::bytes(false) - idle
    );
}

proptest! {
    #![proptest_config(crate::support::seeded(500))]

    #[test]
    fn the_driver_is_never_asked_for_far_more_than_the_process_has(
        has in 1..(2048 * GIB / PAGE_SIZE), shift in 0..25u32, wants in 1..2048 * GIB, revocable: bool,
    ) {
        let has = (has >> shift).max(1) * PAGE_SIZE;
        let _module = with_gpu_memory(0..has);
        let mut claim = Claim::acquire(revocable, 0, wants).unwrap();
        prop_assert_eq!(claim.get_pages().is_ok(), wants <= has);
        let longest = gpu::state(|state| state.longest_get);
        prop_assert!(longest <= (4 * GIB).max(16 * (has + PAGE_SIZE)), "{longest}");
    }
}

#[test]
fn neither_many_users_nor_many_namespaces_let_one_tenant_erase_anothers_failures() {
    let fail_as = |user, container, inode| {
        USER.set(user);
        CONTAINER.set(container);
        PID_NAMESPACE.set(rs_pid_namespace {
            init_start_time: 1,
            inode,
        });
        pin(0, 0).err();
    };
    /// The user, the container and the PID namespace of the flood's nth failure.
    type Flood = fn(u32) -> (u32, u32, u32);
    let floods: [Flood; 4] = [
        |_| (0, 2, 2),
        |n| (0, 2, 100 + n),
        |n| (100 + n, 2, 2),
        |n| (1000, 100 + n, 100 + n),
    ];
    for flood in floods {
        let (stats, _module) = with_gpu_memory(0..PAGE_SIZE);
        (0..4).for_each(|_| fail_as(0, 1, 1));
        for (user, container, inode) in (0..100).map(flood) {
            fail_as(user, container, inode);
        }
        assert_eq!(
            values(&read(Failures(stats), 0), "id")[..4],
            ["1", "2", "3", "4"]
        );
    }
}
