// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The doubles' knobs and counters, and the way into the peer-memory core that has no NIC.

use crate::bindings::{self, sim_core_offer, sim_segment};
use crate::harness::setting;
use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::path::PathBuf;

pub const GPU: &str = "nvidia";
pub const CORE: &str = "sim_core";
pub const BUS: &str = "sim_bus";
pub const IMPORTER: &str = "sim_importer";
pub const NIC: &str = "rdma_rxe";
pub const HEAP: &str = "sim_heap";

pub const PAGE: u64 = bindings::SIM_GPU_PAGE as u64;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

/// What an offer returns when no client claims the range.
pub const DECLINED: i32 = libc::ENXIO;
/// The kernel's private "not supported", which the GPU driver lets out.
pub const ENOTSUPP: i32 = 524;

/// The size of the host's pages.
pub fn host_page() -> u64 {
    // SAFETY: `sysconf` has no precondition.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

fn parameters(double: &str) -> PathBuf {
    let is_tegra = double == GPU && setting("GPU_MODULE") == "nvidia-p2p";
    let double = if is_tegra { "nvidia_p2p" } else { double };
    ["/sys/module", double, "parameters"].iter().collect()
}

pub fn set(double: &str, knob: &str, value: impl Display) {
    fs::write(parameters(double).join(knob), value.to_string()).unwrap();
}

/// Whether nv-p2p is NVIDIA's own code, and not the double.
pub fn is_real_driver() -> bool {
    setting("NV_P2P") == "real"
}

/// The first number of the GPU driver's version.
pub fn driver_branch() -> u32 {
    let version = fs::read_to_string("/sys/module/nvidia/version").unwrap();
    version.split('.').next().unwrap().parse().unwrap()
}

/// Has the double map each run of pages whole, so that it stays contiguous behind the IOMMU. The
/// real driver maps nothing, so there runs stay contiguous anyway.
pub fn map_runs(whole: bool) {
    if !is_real_driver() {
        set(GPU, "map_runs", u8::from(whole));
    }
}

/// Has the double allow a table to end just as a call with it begins. The real driver has no such
/// check to relax.
pub fn allow_races(allowed: bool) {
    if !is_real_driver() {
        set(GPU, "racy", u8::from(allowed));
    }
}

/// The physical address of the GPU's memory, where its first allocation lies.
pub fn gpu_bar_address() -> u64 {
    let resources = fs::read_to_string("/sys/bus/pci/devices/0000:00:04.0/resource").unwrap();
    let start = resources.lines().nth(2).unwrap().split(' ').next().unwrap();
    u64::from_str_radix(&start[2..], 16).unwrap()
}

/// Has new allocations map to several segments. An IOMMU may give scattered pages adjacent
/// addresses, but it aligns each mapping to a power of two, so runs of three leave gaps.
pub fn scatter_on_the_bus() {
    set(GPU, "run_pages", 3);
    map_runs(true);
}

pub fn text(double: &str, parameter: &str) -> String {
    fs::read_to_string(parameters(double).join(parameter)).unwrap()
}

pub fn count(double: &str, counter: &str) -> u64 {
    text(double, counter).trim().parse().unwrap()
}

/// The nv-p2p calls so far: get, map, unmap and put.
pub fn calls() -> [u64; 4] {
    ["gets", "maps", "unmaps", "puts"].map(|counter| count(GPU, counter))
}

pub fn calls_since(before: [u64; 4]) -> [u64; 4] {
    let now = calls();
    std::array::from_fn(|index| now[index] - before[index])
}

/// The value of every knob.
pub struct Knobs(Vec<(PathBuf, Vec<u8>)>);

impl Knobs {
    pub fn save() -> Self {
        let dirs =
            [GPU, CORE, BUS, IMPORTER, NIC, HEAP].map(|double| fs::read_dir(parameters(double)));
        let paths = dirs
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.unwrap().path());
        let knobs = paths.filter(|path| !path.metadata().unwrap().permissions().readonly());
        Self(
            knobs
                .map(|path| (path.clone(), fs::read(path).unwrap()))
                .collect(),
        )
    }

    /// Fails if the scenario has left a double unloaded.
    pub fn restore(&self) -> Result<(), String> {
        self.0.iter().try_for_each(|(path, value)| {
            // A lone newline would be taken for text.
            fs::write(path, [value.trim_ascii_end(), b"\0"].concat())
                .map_err(|error| format!("{}: {error}", path.display()))
        })
    }
}

/// A region that the core holds for as long as this lives.
#[derive(Debug)]
pub struct Region {
    pub file: File,
    /// The first few.
    pub segments: Vec<sim_segment>,
    pub segment_count: u64,
}

impl Region {
    /// By DMA, at an offset from the start of the first segment.
    pub fn write(&self, offset: u64, bytes: &[u8]) {
        self.dma(bindings::SIM_CORE_DMA_WRITE, offset, &mut bytes.to_vec());
    }

    pub fn read(&self, offset: u64, len: u64) -> Vec<u8> {
        let mut bytes = vec![0; len as usize];
        self.dma(bindings::SIM_CORE_DMA_READ, offset, &mut bytes);
        bytes
    }

    fn dma(&self, command: u32, mut offset: u64, mut bytes: &mut [u8]) {
        let page_starts = |it: &sim_segment| (it.address..it.address + it.size).step_by(4096);
        let pages: Vec<u64> = self.segments.iter().flat_map(page_starts).collect();
        while !bytes.is_empty() {
            let size = (4096 - offset % 4096).min(bytes.len() as u64);
            let address = pages[offset as usize / 4096] + offset % 4096;
            let range = bindings::sim_gpu_range {
                address,
                size,
                host: bytes.as_mut_ptr() as u64,
            };
            // SAFETY: The argument is the one that this ioctl takes, and names that many bytes.
            let result = unsafe { libc::ioctl(self.file.as_raw_fd(), command.into(), &range) };
            assert_eq!(result, 0);
            (offset, bytes) = (offset + size, &mut bytes[size as usize..]);
        }
    }
}

/// Has the core offer a range to its clients, for the NIC. The error is an errno.
pub fn offer(address: u64, size: u64) -> Result<Region, i32> {
    offer_as(sim_core_offer::default(), address, size)
}

/// The same, with the device or the kind of region that `template` has.
pub fn offer_as(template: sim_core_offer, address: u64, size: u64) -> Result<Region, i32> {
    let file = File::open("/dev/sim_core").unwrap();
    let mut segments = vec![sim_segment::default(); 64];
    let offer = sim_core_offer {
        address,
        size,
        segments: segments.as_mut_ptr() as u64,
        capacity: segments.len() as u64,
        ..template
    };
    // SAFETY: The argument is the one that this ioctl takes, and names a buffer of that capacity.
    let count = unsafe { libc::ioctl(file.as_raw_fd(), bindings::SIM_CORE_OFFER.into(), &offer) };
    let count = usize::try_from(count).map_err(|_| errno())?;
    segments.truncate(count);
    Ok(Region {
        file,
        segments,
        segment_count: count as u64,
    })
}

pub fn errno() -> i32 {
    io::Error::last_os_error().raw_os_error().unwrap()
}
