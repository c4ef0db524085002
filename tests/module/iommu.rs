// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Which addresses a NIC gets, on the PCI trees that the guests cannot have.

use crate::doubles::core::Claim;
use crate::doubles::gpu::{self, PAGE_SIZE};
use crate::doubles::kernel::DEVICE_REFERENCES;
use crate::doubles::pci::{bus, Bus, FIRST_IOVA, GPU_PORT, NIC, NIC_PORT, ROOT_PORT};
use crate::runtime::Errno;
use crate::support::{pins, with_gpu_memory};

const START: u64 = 1 << 32;
const LEN: u64 = 4 * PAGE_SIZE;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Given {
    /// The bus address of the memory, with nothing mapped by the module.
    Unmapped(u64),
    Mapped,
}

/// What the NIC gets for a persistent pin and for a callback pin, behind an IOMMU, after `change`.
fn given(change: impl Fn(&mut Bus)) -> [Result<Given, Errno>; 2] {
    [false, true].map(|revocable| {
        let _module = with_gpu_memory(START..START + LEN);
        bus(|bus| bus.next_iova = Some(FIRST_IOVA));
        bus(&change);
        let mut claim = Claim::acquire(revocable, START, LEN).unwrap();
        claim.get_pages().unwrap();
        let given = claim.dma_map().map(|segments| {
            assert_eq!((segments.len(), u64::from(segments[0].len)), (1, LEN));
            bus(|bus| match &bus.mappings[..] {
                [] => Given::Unmapped(segments[0].address),
                [one]
                    if (one.address, &one.physical)
                        == (segments[0].address, &(START..START + LEN)) =>
                {
                    Given::Mapped
                }
                others => panic!("{others:x?}"),
            })
        });
        drop(claim);
        assert_eq!(
            (
                pins(),
                bus(|bus| bus.mappings.len()),
                DEVICE_REFERENCES.get()
            ),
            (vec![], 0, 0)
        );
        given
    })
}

const UNMAPPED: [Result<Given, Errno>; 2] = [Ok(Given::Unmapped(START)); 2];
const MAPPED: [Result<Given, Errno>; 2] = [Ok(Given::Mapped); 2];

/// Gives `port` an ACS capability, as its second.
fn set_acs(bus: &mut Bus, port: usize, control: u32) {
    let dwords = [
        (0x100, 0x2000_0001),
        (0x200, 0xd),
        (0x204, (control << 16) | 0x7f),
    ];
    bus.config
        .extend(dwords.map(|(offset, value)| ((port, offset), value)));
}

fn move_the_nic_to_the_root_bus(bus: &mut Bus) {
    bus.upstream_bridges.remove(&NIC);
}

#[test]
fn addresses_are_mapped_where_the_traffic_reaches_a_translating_iommu() {
    assert_eq!(given(|_| ()), UNMAPPED);
    assert_eq!(given(move_the_nic_to_the_root_bus), MAPPED);
    let without_an_iommu = |bus: &mut Bus| {
        move_the_nic_to_the_root_bus(bus);
        bus.next_iova = None;
    };
    assert_eq!(given(without_an_iommu), UNMAPPED);
}

#[test]
fn only_redirection_below_the_common_switch_counts() {
    for port in [NIC_PORT, GPU_PORT] {
        for (control, expected) in [
            (0x4, MAPPED),
            (0x8, MAPPED),
            (0x20, MAPPED),
            (0x13, UNMAPPED),
        ] {
            assert_eq!(
                given(|bus| set_acs(bus, port, control)),
                expected,
                "{control:#x}"
            );
        }
    }
    assert_eq!(given(|bus| set_acs(bus, ROOT_PORT, 0x1d)), UNMAPPED);
}

#[test]
fn a_switch_whose_settings_are_not_known_is_not_trusted() {
    assert_eq!(given(|bus| bus.is_guest = true), MAPPED);
    assert_eq!(given(|bus| bus.config_size = 256), MAPPED);
    let (unreadable, looping) = (u32::MAX, 0x1000_0001);
    for header in [unreadable, looping] {
        assert_eq!(
            given(|bus| _ = bus.config.insert((NIC_PORT, 0x100), header)),
            MAPPED
        );
    }
}

#[test]
fn a_nic_with_ats_is_mapped_for_even_under_a_switch() {
    assert_eq!(given(|bus| bus.has_ats = true), MAPPED);
}

#[test]
fn a_switch_serves_an_iommu_that_cannot_map_a_bar() {
    assert_eq!(given(|bus| bus.maps_left = 0), UNMAPPED);
}

#[test]
fn an_iommu_that_happens_to_give_a_page_its_own_address_is_still_seen() {
    let coincidence = |bus: &mut Bus| {
        move_the_nic_to_the_root_bus(bus);
        bus.next_iova = Some(START);
    };
    assert_eq!(given(coincidence), MAPPED);
}

#[test]
fn a_switch_gets_bus_addresses_and_the_iommu_physical_ones() {
    const OFFSET: u64 = 1 << 40;
    let shift = |bus: &mut Bus| (bus.bar1, bus.bus_offset) = (START..2 * START, OFFSET);
    assert_eq!(given(shift), [Ok(Given::Unmapped(START + OFFSET)); 2]);
    let shift_and_move = |bus: &mut Bus| {
        shift(bus);
        move_the_nic_to_the_root_bus(bus);
    };
    assert_eq!(given(shift_and_move), MAPPED);
}

/// The driver maps a persistent pin of such memory.
#[test]
fn a_callback_pin_outside_bar1_is_mapped_as_ram_or_refused() {
    let [_, coherent] = given(|bus| (bus.bar1, bus.ram) = (0..START, START..2 * START));
    assert_eq!(coherent, Ok(Given::Mapped));
    let [_, unknown] = given(|bus| bus.bar1 = 0..START);
    assert_eq!(unknown, Err(Errno::EOPNOTSUPP));
}

#[test]
fn each_failure_of_the_dma_api_is_a_refusal() {
    for maps_left in 0..3 {
        let failing = |bus: &mut Bus| {
            move_the_nic_to_the_root_bus(bus);
            bus.maps_left = maps_left;
        };
        assert_eq!(given(failing), [Err(Errno::ENOMEM); 2]);
    }
}

#[test]
fn a_chipset_that_the_driver_refuses_is_refused_for_a_callback_pin_too() {
    for (is_under_the_switch, expected) in [(true, None), (false, Some(Errno::EOPNOTSUPP))] {
        let _module = with_gpu_memory(START..START + LEN);
        if !is_under_the_switch {
            bus(move_the_nic_to_the_root_bus);
        }
        gpu::state(|state| state.map_error = Some(Errno::EOPNOTSUPP));
        let mut claim = Claim::acquire(true, START, LEN).unwrap();
        assert_eq!(claim.dma_map().err(), expected);
        assert_eq!(pins().len(), 1);
    }
}
