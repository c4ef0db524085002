// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A PCI function's vital product data (VPD). Only root can read it.

use crate::Host;
use std::path::Path;

/// What the doctor wants of a ConnectX's VPD. None of it may reach a snapshot.
pub struct Vpd {
    /// Keyword `V3`, a UUID that a NIC shares with its Data Direct function.
    pub card_uuid: Option<Vec<u8>>,
    /// The NIC manages the NVSwitches of an HGX board.
    pub is_for_nvswitch: bool,
}

impl Vpd {
    pub fn read(host: &Host, dir: &Path) -> Option<Self> {
        const READ_ONLY: u8 = 0x90;
        let bytes = host.start_of(dir.join("vpd"), 4096).ok()?;

        // A resource has a tag and a 16-bit length, and a field a keyword and an 8-bit length.
        let resources = items(&bytes, |[_, low, high]| {
            u16::from_le_bytes([low, high]).into()
        });
        let fields: Vec<_> = resources
            .filter(|(header, _)| header[0] == READ_ONLY)
            .flat_map(|(_, data)| items(data, |[.., length]| length.into()))
            .collect();
        let uuid = fields.iter().find(|(header, _)| header.starts_with(b"V3"));
        Some(Self {
            card_uuid: uuid.map(|(_, data)| data.to_vec()),
            is_for_nvswitch: bytes.windows(6).any(|word| word == b"SW_MNG"),
        })
    }
}

/// Splits `bytes` into items, each with a header of three bytes that gives its `length`.
fn items(mut bytes: &[u8], length: fn([u8; 3]) -> usize) -> impl Iterator<Item = ([u8; 3], &[u8])> {
    std::iter::from_fn(move || {
        let (header, rest) = bytes.split_first_chunk()?;
        let data;
        (data, bytes) = rest.split_at_checked(length(*header))?;
        Some((*header, data))
    })
}
