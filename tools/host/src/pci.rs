// SPDX-License-Identifier: GPL-2.0 OR MIT

//! PCI devices, and the paths between them.

use crate::sysfs::{field, hex, parse_hex};
use crate::{file_name, Host};
use std::path::{Path, PathBuf};

pub const PCI_DEVICES: &str = "/sys/bus/pci/devices";
/// GH200, GB200 and GB300, for a GPU whose driver does not name it.
const COHERENT_GPUS: [u32; 5] = [0x2342, 0x2348, 0x2941, 0x31c2, 0x31c3];

pub fn device_dir(address: &str) -> PathBuf {
    Path::new(PCI_DEVICES).join(address)
}

/// Such as `0000:3b:00.0`.
pub fn is_pci_address(text: &str) -> bool {
    let parts: Vec<&str> = text.split([':', '.']).collect();
    let is_hex =
        |part: &&str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_hexdigit());
    parts.len() == 4 && text.len() <= 16 && parts.iter().all(is_hex)
}

/// The root complex of the device at `dir`, such as `pci0000:00`, and then each bridge on the way
/// down.
pub fn devices_above(host: &Host, dir: &Path) -> Vec<String> {
    let real = host.resolve(dir).unwrap_or_default();
    let parts = real.parent().into_iter().flatten();
    let is_root = |part: &str| {
        part.strip_prefix("pci")
            .is_some_and(|rest| rest.contains(':'))
    };
    let mut above: Vec<String> = parts
        .map(|part| part.to_string_lossy().into_owned())
        .filter(|part| is_root(part) || is_pci_address(part))
        .collect();
    // Intel's VMD puts a root complex below a device.
    above.drain(..above.iter().rposition(|part| is_root(part)).unwrap_or(0));
    above
}

/// The bridges that traffic between two devices crosses, given [`devices_above`] for each. `None`
/// if the traffic must go up to a root complex.
pub fn bridges_between<'a>(one: &'a [String], other: &'a [String]) -> Option<Vec<&'a String>> {
    let shared = one.iter().zip(other).take_while(|(a, b)| a == b).count();
    (shared > 1).then(|| one[shared..].iter().chain(&other[shared..]).collect())
}

/// Whether the bridge has ACS redirection on.
pub fn acs_redirects(host: &Host, dir: &Path) -> Option<bool> {
    const ACS: u16 = 0xd;
    const REQUESTS_OR_COMPLETIONS: u16 = 0b1100;
    Some(control_register(host, dir, ACS)? & REQUESTS_OR_COMPLETIONS != 0)
}

/// Whether the device may ask the IOMMU for translations (Address Translation Services).
pub(crate) fn has_ats_enabled(host: &Host, dir: &Path) -> Option<bool> {
    const ATS: u16 = 0xf;
    const ENABLE: u16 = 1 << 15;
    Some(control_register(host, dir, ATS)? & ENABLE != 0)
}

/// Of an extended capability, or zero if the device lacks that. Only root can read past the first
/// 64 bytes of a configuration space.
fn control_register(host: &Host, dir: &Path, capability: u16) -> Option<u16> {
    let config = host.start_of(dir.join("config"), 4096).ok();
    let config = config.filter(|config| config.len() >= 256)?;
    let word = |offset: usize| Some(u16::from_le_bytes(*config.get(offset..)?.first_chunk()?));
    let next =
        |offset: &usize| Some(usize::from(word(offset + 2)? >> 4)).filter(|next| *next >= 256);
    let mut capabilities = std::iter::successors(Some(256), next).take(1024);
    let found = capabilities.find(|offset| word(*offset) == Some(capability));
    Some(found.and_then(|offset| word(offset + 6)).unwrap_or(0))
}

/// The nearest PCI device at or above the resolved path `dir`. A subfunction does DMA as its
/// parent.
pub fn enclosing_device(dir: &Path) -> Option<&Path> {
    dir.ancestors().find(|dir| is_pci_address(&file_name(dir)))
}

/// What the GPU driver says of a GPU.
pub(crate) fn gpu_information(host: &Host, address: &str) -> Option<String> {
    host.text(format!("/proc/driver/nvidia/gpus/{address}/information"))
        .ok()
}

/// A Grace superchip's GPU, whose data goes over NVLink-C2C and not over its PCIe link.
pub fn is_coherent_gpu(id: u32, model: Option<&str>) -> bool {
    let is_named = |name: &&str| model.is_some_and(|model| model.contains(name));
    COHERENT_GPUS.contains(&id) || ["GH200", "GB200", "GB300"].iter().any(is_named)
}

pub(crate) fn is_coherent_gpu_at(host: &Host, address: &str) -> bool {
    let id = hex(host, device_dir(address).join("device")).unwrap_or(0);
    let information = gpu_information(host, address).unwrap_or_default();
    is_coherent_gpu(id, field(&information, "Model"))
}

/// NVIDIA's BAR1 is its second region. That is the third BAR where the first has 64 bits.
pub(crate) fn size_of_bar1(host: &Host, address: &str) -> Option<u64> {
    let resource = host.text(device_dir(address).join("resource")).ok()?;
    resource.lines().skip(1).take(2).find_map(|line| {
        let mut numbers = line.split_whitespace().map(parse_hex);
        let (start, end) = (numbers.next()??, numbers.next()??);
        end.checked_sub(start)
            .filter(|size| *size > 0)?
            .checked_add(1)
    })
}
