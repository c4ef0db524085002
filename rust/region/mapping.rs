// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Hands a new mapping to a backend.

use super::failure::classify_failure;
use super::segment::Segments;
use crate::gpu::Mapping;
use crate::runtime::{Errno, PciAddress};
use crate::stats::{Cause, Failure, MappingInfo, Recorder};

/// Has `copy` turn the mapping's segments into the backend's own list, and say how long that is.
/// Then shows the region as mapped for `device`. A failure ends the mapping.
pub(crate) fn hand_over<T>(
    mut mapping: impl Mapping<Recorder>,
    device: PciAddress,
    copy: impl FnOnce(Segments<'_>) -> Result<(T, usize), Errno>,
) -> Result<(T, MappingInfo), Failure> {
    let copied = mapping
        .addresses()
        .map_err(classify_failure)
        .and_then(|addresses| copy(Segments::new(addresses)?).map_err(|_| Cause::NoMemory.into()));
    match copied {
        Ok((list, segments)) => {
            let info = MappingInfo { device, segments };
            mapping.observer().add_mapping(info);
            Ok((list, info))
        }
        Err(failure) => {
            mapping.unmap();
            Err(failure)
        }
    }
}
