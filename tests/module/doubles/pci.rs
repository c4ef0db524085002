// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The PCI tree and the DMA API. A device's pointer is its number.

use super::gpu;
use super::kernel::DEVICE_REFERENCES;
use crate::bindings::rs_pci_bar;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::ops::Range;

pub const NIC: usize = 1;
pub const GPU: usize = 2;
pub const NIC_PORT: usize = 3;
pub const GPU_PORT: usize = 4;
const SWITCH: usize = 5;
pub const ROOT_PORT: usize = 6;
pub const OTHER_NIC: usize = 7;

/// Where the IOMMU starts to hand out addresses.
pub const FIRST_IOVA: u64 = 1 << 60;

pub struct Bus {
    pub upstream_bridges: BTreeMap<usize, usize>,
    /// By device and offset. All else reads as zero.
    pub config: BTreeMap<(usize, u16), u32>,
    pub config_size: c_int,
    pub bar1: Range<u64>,
    /// What the bus adds to a physical address.
    pub bus_offset: u64,
    pub ram: Range<u64>,
    pub is_guest: bool,
    pub has_ats: bool,
    /// The IOMMU's next address, if there is an IOMMU.
    pub next_iova: Option<u64>,
    /// How many more maps succeed.
    pub maps_left: usize,
    pub mappings: Vec<DmaMapping>,
}

#[derive(Debug)]
pub struct DmaMapping {
    pub device: usize,
    pub address: u64,
    pub physical: Range<u64>,
    pub is_ram: bool,
}

/// The GPU and the NIC are under one switch, and there is no IOMMU.
impl Default for Bus {
    fn default() -> Self {
        let links = [
            (NIC, NIC_PORT),
            (GPU, GPU_PORT),
            (NIC_PORT, SWITCH),
            (GPU_PORT, SWITCH),
            (SWITCH, ROOT_PORT),
        ];
        Self {
            upstream_bridges: links.into(),
            config: BTreeMap::new(),
            config_size: 4096,
            bar1: 0..u64::MAX,
            bus_offset: 0,
            ram: 0..0,
            is_guest: false,
            has_ats: false,
            next_iova: None,
            maps_left: usize::MAX,
            mappings: Vec::new(),
        }
    }
}

thread_local! {
    static BUS: RefCell<Bus> = RefCell::default();
}

pub fn bus<T>(access: impl FnOnce(&mut Bus) -> T) -> T {
    BUS.with_borrow_mut(access)
}

fn held(device: usize) -> usize {
    if device != 0 {
        rs_pci_hold(device);
    }
    device
}

#[no_mangle]
extern "C" fn rs_pci_get(device: usize) -> usize {
    held(device)
}

#[no_mangle]
extern "C" fn rs_pci_get_next(device: usize) -> usize {
    if device != 0 {
        rs_pci_put(device);
    }
    held((device + 1) % (OTHER_NIC + 1))
}

#[no_mangle]
extern "C" fn rs_pci_get_upstream_bridge(device: usize) -> usize {
    held(bus(|bus| {
        bus.upstream_bridges.get(&device).copied().unwrap_or(0)
    }))
}

#[no_mangle]
extern "C" fn rs_pci_hold(_device: usize) {
    DEVICE_REFERENCES.set(DEVICE_REFERENCES.get() + 1);
}

#[no_mangle]
extern "C" fn rs_pci_put(_device: usize) {
    DEVICE_REFERENCES.set(DEVICE_REFERENCES.get() - 1);
}

#[no_mangle]
extern "C" fn rs_pci_address(device: usize) -> u64 {
    0x3a00 + 0x100 * device as u64
}

#[no_mangle]
extern "C" fn rs_pci_memory_bar(device: usize, nth: u32, result: &mut rs_pci_bar) -> bool {
    *result = bus(|bus| rs_pci_bar {
        start: bus.bar1.start,
        len: bus.bar1.end - bus.bar1.start,
        bus_address: bus.bar1.start + bus.bus_offset,
    });
    (device, nth) == (GPU, 1)
}

#[no_mangle]
extern "C" fn rs_pci_has_ats_enabled(device: usize) -> bool {
    device == NIC && bus(|bus| bus.has_ats)
}

#[no_mangle]
extern "C" fn rs_pci_config_size(_device: usize) -> c_int {
    bus(|bus| bus.config_size)
}

#[no_mangle]
extern "C" fn rs_pci_read_config(device: usize, offset: u16) -> u32 {
    bus(|bus| bus.config.get(&(device, offset)).copied().unwrap_or(0))
}

#[no_mangle]
extern "C" fn rs_may_be_guest() -> bool {
    bus(|bus| bus.is_guest)
}

#[no_mangle]
extern "C" fn rs_has_struct_page(physical: u64) -> bool {
    bus(|bus| bus.ram.contains(&physical))
}

#[no_mangle]
extern "C" fn rs_dma_map(
    device: usize,
    is_ram: bool,
    physical: u64,
    len: u32,
    out: &mut u64,
) -> c_int {
    bus(|bus| {
        assert_eq!(
            is_ram,
            bus.ram.contains(&physical),
            "a map of the wrong kind"
        );
        let Some(maps_left) = bus.maps_left.checked_sub(1) else {
            return -libc::ENOMEM;
        };
        bus.maps_left = maps_left;
        *out = bus.next_iova.unwrap_or(physical);
        bus.next_iova = bus.next_iova.map(|iova| iova + u64::from(len));
        bus.mappings.push(DmaMapping {
            device,
            address: *out,
            physical: physical..physical + u64::from(len),
            is_ram,
        });
        0
    })
}

#[no_mangle]
extern "C" fn rs_dma_unmap(device: usize, is_ram: bool, address: u64, len: u32) {
    let mapping = bus(|bus| {
        let is_it =
            |it: &DmaMapping| (it.device, it.address, it.is_ram) == (device, address, is_ram);
        let index = bus.mappings.iter().position(is_it);
        bus.mappings
            .remove(index.expect("an unmap of what is not mapped"))
    });
    assert_eq!(
        mapping.physical.end - mapping.physical.start,
        u64::from(len)
    );
    assert!(
        !gpu::has_live_key(mapping.physical.start),
        "an unmap under a live key"
    );
}
