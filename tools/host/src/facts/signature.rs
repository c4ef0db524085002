// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whether the kernel trusts a module's signer. Who that is goes no further than this file, since
//! Ubuntu puts the host's name in it.

use crate::{file_name, Host};
use cms::cert::x509::der::oid::db::rfc4519::COMMON_NAME;
use cms::cert::x509::der::Decode;
use cms::content_info::ContentInfo;
use cms::signed_data::{SignedData, SignerIdentifier};
use std::path::Path;

/// `None` if that cannot be told. `signature` is PKCS #7, and `file` is the module's.
pub fn is_trusted(host: &Host, signature: &[u8], file: &Path) -> Option<bool> {
    let (name, serial) = signer(signature)?;
    let keys = host.text("/proc/keys").unwrap_or_default();
    let places = [
        "/sys/firmware/efi/efivars",
        "/sys/firmware/efi/mok-variables",
    ];
    let variables: Vec<_> = places.iter().flat_map(|dir| host.entries(dir)).collect();
    let is_a_list = |name: &str| name.starts_with("MokListRT") || name.starts_with("db-");
    let lists = variables.iter().filter(|it| is_a_list(&file_name(it)));
    let lists: Vec<_> = lists.map(|it| host.start_of(it, 1 << 20).ok()).collect();

    let has_serial = |list: &Vec<u8>| list.windows(serial.len().max(1)).any(|it| it == serial);
    if lists.iter().flatten().any(has_serial) {
        return Some(true);
    }
    // The firmware's lists lack the keys that are built into the kernel, which no DKMS build has.
    let is_dkms = name.contains("DKMS") || file.iter().any(|part| part == "dkms");
    if is_dkms && !lists.is_empty() && lists.iter().all(Option::is_some) {
        return Some(false);
    }
    if keys.contains("asymmetri") {
        return Some(keys.contains(&name));
    }
    (is_dkms && lists.is_empty() && !variables.is_empty()).then_some(false)
}

/// The common name of the certificate's issuer, and its serial number.
fn signer(signature: &[u8]) -> Option<(String, Vec<u8>)> {
    let content = ContentInfo::from_der(signature).ok()?.content;
    let signers = content.decode_as::<SignedData>().ok()?.signer_infos;
    let SignerIdentifier::IssuerAndSerialNumber(signer) = &signers.0.get(0)?.sid else {
        return None;
    };
    let mut attributes = signer.issuer.0.iter().flat_map(|part| part.0.iter());
    let name = attributes.find(|attribute| attribute.oid == COMMON_NAME)?;
    let name = String::from_utf8_lossy(name.value.value());
    Some((name.into(), signer.serial_number.as_bytes().into()))
}
