// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether the kernel trusts a module's signer. Who that is goes no further than this file, since
//! Ubuntu puts the host's name in it.

use conftest::{file_name, Host};
use std::io::Read;
use std::path::Path;

const COMMON_NAME: &[u8] = &[6, 3, 85, 4, 3];

/// `None` if that cannot be told. `signature` is PKCS #7, and `file` is the module's.
pub fn is_trusted(host: &Host, signature: &[u8], file: &Path) -> Option<bool> {
    let (name, serial) = signer(signature)?;
    let keys = host.text("/proc/keys").unwrap_or_default();
    let places = [
        "/sys/firmware/efi/efivars",
        "/sys/firmware/efi/mok-variables",
    ];
    let variables: Vec<_> = places.iter().flat_map(|dir| host.entries(dir)).collect();
    let lists = variables.iter().filter(|it| {
        ["MokListRT", "db-"]
            .iter()
            .any(|name| file_name(it).starts_with(name))
    });
    let lists: Vec<Option<Vec<u8>>> = lists
        .map(|list| {
            let mut bytes = Vec::new();
            host.open(list)
                .ok()?
                .take(1 << 20)
                .read_to_end(&mut bytes)
                .ok()
                .map(|_| bytes)
        })
        .collect();

    if lists
        .iter()
        .flatten()
        .any(|list| find(list, serial).is_some())
    {
        return Some(true);
    }
    // The firmware's lists lack the keys that are built into the kernel, which no DKMS build has.
    let is_dkms = name.contains("DKMS") || file.iter().any(|part| part == "dkms");
    if is_dkms && lists.iter().any(Option::is_some) {
        return Some(false);
    }
    if keys.contains("asymmetri") {
        return Some(keys.contains(&name));
    }
    (is_dkms && lists.is_empty() && !variables.is_empty()).then_some(false)
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes
        .windows(wanted.len().max(1))
        .position(|window| window == wanted)
}

/// The common name of the certificate's issuer, and its serial number.
fn signer(signature: &[u8]) -> Option<(String, &[u8])> {
    let content = values(values(signature).next()?).nth(1)?;
    let signers = values(values(content).next()?).last()?;
    let identity = values(values(signers).next()?).nth(1)?;
    let (issuer, serial) = (values(identity).next()?, values(identity).nth(1)?);
    let name = values(&issuer[find(issuer, COMMON_NAME)?..]).nth(1)?;
    Some((String::from_utf8_lossy(name).into(), serial))
}

/// The content of each of the DER values that lie side by side in `bytes`.
fn values(mut bytes: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (&[_tag, first], rest) = bytes.split_first_chunk()?;
        let (digits, rest) = rest.split_at_checked(usize::from(first.saturating_sub(0x80)))?;
        let start = if digits.is_empty() {
            first.into()
        } else {
            0usize
        };
        let len = digits.iter().try_fold(start, |len, digit| {
            len.checked_mul(256)?.checked_add((*digit).into())
        })?;
        let content;
        (content, bytes) = rest.split_at_checked(len)?;
        Some(content)
    })
}
