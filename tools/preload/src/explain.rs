// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Why the kernel refused a registration.

use crate::log::Cause;
use crate::nic::Limits;
use crate::request::{page_size, Request};
use rs_peermem_bindings::verbs::*;
use rs_peermem_host::bytes;
use std::ffi::c_int;
use std::{fs, mem};

/// The kernel's private "not supported", which NVIDIA's exporter lets out.
const ENOTSUPP: c_int = 524;

pub const EXPORTER_REFUSED: &str =
    "error 524 means that the GPU driver refused this NIC, and an NVRM line in the kernel log may \
     say why; use a NIC under the GPU's PCIe switch (see rs-peermem topo), and for a dma-buf with \
     CUDA's PCIe mapping one that is directly connected, as by mlx5's Data Direct";

const ACCESS_NAMES: [(u64, &str); 5] = [
    (IB_UVERBS_ACCESS_REMOTE_ATOMIC, "IBV_ACCESS_REMOTE_ATOMIC"),
    (IB_UVERBS_ACCESS_MW_BIND, "IBV_ACCESS_MW_BIND"),
    (IB_UVERBS_ACCESS_ON_DEMAND, "IBV_ACCESS_ON_DEMAND"),
    (IB_UVERBS_ACCESS_FLUSH_GLOBAL, "IBV_ACCESS_FLUSH_GLOBAL"),
    (
        IB_UVERBS_ACCESS_FLUSH_PERSISTENT,
        "IBV_ACCESS_FLUSH_PERSISTENT",
    ),
];

enum Finding {
    Cause(String),
    RuledOut,
    /// The check does not apply, or could not look.
    Nothing,
}

impl Finding {
    fn unless(is_sound: bool, cause: impl FnOnce() -> String) -> Self {
        match is_sound {
            true => Self::RuledOut,
            false => Self::Cause(cause()),
        }
    }
}

pub fn is_exporters_refusal(errno: Option<c_int>) -> bool {
    errno == Some(ENOTSUPP)
}

/// For host memory, or the program's own dma-buf.
pub fn explain(request: &Request, errno: c_int) -> Cause {
    let first = match request.dma_buf {
        Some(fd) => vec![
            ("the descriptor", descriptor(fd)),
            ("the dma-buf's size", size_of_dma_buf(request, fd)),
            ("the GPU driver's refusal of the NIC", exporter(errno)),
            (
                "the flags that a dma-buf may have",
                access_for_dma_buf(request, errno),
            ),
        ],
        None => vec![
            ("the pointer", pointer(errno)),
            ("ulimit -l", memlock(request, errno)),
        ],
    };
    let findings = first
        .into_iter()
        .chain(of_the_request(request))
        .chain(of_the_nic(request, errno));
    let no_import =
        "the NIC's driver imports no dma-buf, or cannot reach this GPU; run rs-peermem doctor";
    let may_not_import =
        request.dma_buf.is_some() && matches!(errno, libc::EOPNOTSUPP | libc::EPROTONOSUPPORT);
    match (first_cause(findings), may_not_import) {
        (Ok(cause), false) => cause,
        (Ok(cause), true) => Cause {
            text: format!("{}; or else {no_import}", cause.text),
            ..cause
        },
        (Err(_), true) => Cause::new(no_import),
        (Err(ruled_out), false) => Cause::new(format!(
            "the cause is not known; {ruled_out}; look in the kernel log"
        )),
    }
}

/// What no NIC would take.
pub fn mistake_in(request: &Request) -> Option<Cause> {
    first_cause(of_the_request(request)).ok()
}

/// For GPU memory by address that the NIC has refused. `reasons` are why each route failed.
pub fn explain_for_gpu(request: &Request, errno: c_int, reasons: &str) -> Cause {
    match first_cause(
        of_the_request(request)
            .into_iter()
            .chain(of_the_nic(request, errno)),
    ) {
        Ok(cause) => Cause {
            text: format!("{} ({reasons})", cause.text),
            ..cause
        },
        Err(ruled_out) => Cause::new(format!("{reasons} ({ruled_out})")),
    }
}

fn first_cause(
    findings: impl IntoIterator<Item = (&'static str, Finding)>,
) -> Result<Cause, String> {
    let mut ruled_out = Vec::new();
    for (subject, finding) in findings {
        match finding {
            Finding::Cause(text) => {
                return Ok(Cause {
                    text,
                    kind: Some(subject),
                })
            }
            Finding::RuledOut => ruled_out.push(subject),
            Finding::Nothing => {}
        }
    }
    Err(format!("ruled out: {}", ruled_out.join(", ")))
}

fn of_the_request(request: &Request) -> [(&'static str, Finding); 3] {
    let length = Finding::unless(
        request.length != 0 && request.start.checked_add(request.length).is_some(),
        || "the length is zero, or overflows; check it".into(),
    );
    [
        ("the length", length),
        ("the iova", iova(request)),
        ("local write access", access(request)),
    ]
}

/// Some NICs take more than their `max_mr_size`, so that is blamed last.
fn of_the_nic(request: &Request, errno: c_int) -> [(&'static str, Finding); 2] {
    let may_be_a_limit = matches!(
        errno,
        libc::EINVAL | libc::EOPNOTSUPP | libc::ENOMEM | libc::E2BIG
    );
    let limits = may_be_a_limit.then(|| Limits::of(request.device)).flatten();
    let size = limits.as_ref().map_or(Finding::Nothing, |limits| {
        Finding::unless(request.length <= limits.max_mr_size, || {
            let (limit, asked) = sizes(limits.max_mr_size, request.length);
            format!(
                "the NIC's max_mr_size is {limit} and the MR asks for {asked}; register it in \
                 parts"
            )
        })
    });
    [
        (
            "the NIC's access flags",
            missing_access(request, errno, limits.as_ref()),
        ),
        ("the NIC's max_mr_size", size),
    ]
}

/// In bytes, if they would look the same when rounded.
fn sizes(one: u64, other: u64) -> (String, String) {
    match bytes(one) == bytes(other) {
        true => (format!("{one} bytes"), format!("{other} bytes")),
        false => (bytes(one), bytes(other)),
    }
}

fn descriptor(fd: c_int) -> Finding {
    const DMA_BUF_MAGIC: u64 = 0x444d_4142;
    // SAFETY: Zeros are a valid `statfs`, which is what the call writes.
    let (status, found) = unsafe {
        let mut found: libc::statfs = mem::zeroed();
        (libc::fstatfs(fd, &mut found), found)
    };
    Finding::unless(status == 0 && found.f_type as u64 == DMA_BUF_MAGIC, || {
        format!("descriptor {fd} is not an open dma-buf; close it only after the registration")
    })
}

fn size_of_dma_buf(request: &Request, fd: c_int) -> Finding {
    // SAFETY: Zeros are a valid `stat`, which is what the call writes.
    let size = unsafe {
        let mut found: libc::stat = mem::zeroed();
        if libc::fstat(fd, &mut found) != 0 {
            return Finding::Nothing;
        }
        found.st_size as u64
    };
    Finding::unless(request.start.saturating_add(request.length) <= size, || {
        let (size, asked) = sizes(size, request.length);
        let (from, advice) = match request.start {
            0 => (String::new(), ""),
            offset => (
                format!(" from offset {offset:#x}"),
                ", and count the offset from its start",
            ),
        };
        format!(
            "the dma-buf is {size} and the MR asks for {asked}{from}; export the whole \
             range{advice}"
        )
    })
}

fn access_for_dma_buf(request: &Request, errno: c_int) -> Finding {
    match request.check_access_for_dma_buf() {
        Err(cause) if errno == libc::EINVAL => Finding::Cause(cause),
        _ => Finding::RuledOut,
    }
}

fn exporter(errno: c_int) -> Finding {
    Finding::unless(!is_exporters_refusal(Some(errno)), || {
        EXPORTER_REFUSED.into()
    })
}

fn iova(request: &Request) -> Finding {
    let [iova, start] = [request.iova, request.start].map(|it| it % page_size());
    Finding::unless(iova == start, || {
        let name = request.dma_buf.map_or("address", |_| "offset");
        format!(
            "the iova is {iova} bytes into its page and the {name} is {start}; make the two agree"
        )
    })
}

fn access(request: &Request) -> Finding {
    let writes = request.access & (IB_UVERBS_ACCESS_REMOTE_WRITE | IB_UVERBS_ACCESS_REMOTE_ATOMIC);
    Finding::unless(
        writes == 0 || request.access & IB_UVERBS_ACCESS_LOCAL_WRITE != 0,
        || "remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too; add it".into(),
    )
}

/// The RDMA core leaves some flags to the driver, which may ignore one that its NIC lacks.
fn missing_access(request: &Request, errno: c_int, limits: Option<&Limits>) -> Finding {
    limits.map_or(Finding::Nothing, |limits| {
        let missing = request.access & limits.missing_access;
        Finding::unless(
            missing == 0 || !matches!(errno, libc::EINVAL | libc::EOPNOTSUPP),
            || {
                let names = ACCESS_NAMES.iter().filter(|(flag, _)| missing & flag != 0);
                let names: Vec<_> = names.map(|(_, name)| *name).collect();
                format!(
                    "the NIC lacks {}; leave that out of the access flags ({:#x})",
                    names.join(" and "),
                    request.access
                )
            },
        )
    })
}

fn memlock(request: &Request, errno: c_int) -> Finding {
    if !matches!(errno, libc::ENOMEM | libc::EPERM) {
        return Finding::RuledOut;
    }
    let Some((limit, pinned)) = memlock_account() else {
        return Finding::Nothing;
    };
    let pages = (request.start % page_size()).saturating_add(request.length);
    let needed = pages
        .checked_next_multiple_of(page_size())
        .unwrap_or(u64::MAX);
    Finding::unless(pinned.saturating_add(needed) <= limit, || {
        format!(
            "ulimit -l is {}, the process has pinned {}, and the MR needs {}; raise ulimit -l, or \
             LimitMEMLOCK for a service, or the container's memlock limit",
            bytes(limit),
            bytes(pinned),
            bytes(needed)
        )
    })
}

/// The limit, and what counts against it. `CAP_IPC_LOCK` lifts it, but not in a user namespace.
fn memlock_account() -> Option<(u64, u64)> {
    const CAP_IPC_LOCK: u64 = 1 << 14;
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let field = |key| {
        status
            .lines()
            .find_map(|line| line.strip_prefix(key)?.split_whitespace().next())
    };
    let pinned = field("VmPin:")?.parse::<u64>().ok()? << 10;
    let users = fs::read_to_string("/proc/self/uid_map");
    let is_on_the_host = users.map_or(true, |map| map.trim_end().ends_with(" 4294967295"));
    if is_on_the_host && u64::from_str_radix(field("CapEff:")?, 16).ok()? & CAP_IPC_LOCK != 0 {
        return Some((u64::MAX, pinned));
    }
    let mut limit = libc::rlimit {
        rlim_cur: 0,
        rlim_max: 0,
    };
    // SAFETY: `limit` is what the call writes.
    (unsafe { libc::getrlimit(libc::RLIMIT_MEMLOCK, &mut limit) } == 0)
        .then_some((limit.rlim_cur, pinned))
}

fn pointer(errno: c_int) -> Finding {
    Finding::unless(errno != libc::EFAULT, || {
        "the range is neither GPU memory that CUDA knows in this process, nor host memory that can \
         be pinned; check the pointer, the length, and that a writable MR's memory is writable"
            .into()
    })
}
