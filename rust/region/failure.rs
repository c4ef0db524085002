// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Works out why a pin failed.

use crate::gpu::{PageRange, Pinner};
use crate::stats::{Cause, Failure, PinKind, Recorder, Span};

/// Returns [`Cause::NotGpuMemory`] if the request does not start in GPU memory of the current
/// process, whatever else is wrong with it, and otherwise `failure`.
#[cold]
pub(super) fn explain(
    pinner: &Pinner,
    kind: PinKind,
    recorder: &Recorder,
    failure: Failure,
) -> Failure {
    if matches!(failure.cause, Cause::Revoked | Cause::PinUnsupported) {
        return failure;
    }
    let span = recorder.span();
    let Ok(first_page) = PageRange::covering(Span { len: 1, ..span }) else {
        return Cause::NotGpuMemory.into();
    };
    // A single page cannot leave its allocation, so there that refusal means other memory.
    let is_one_page = PageRange::covering(span) == Ok(first_page);
    let refusal_of_first_page = match is_one_page && failure.cause != Cause::TooManyOrphans {
        true => Some(failure),
        false => pinner.probe(kind, first_page, recorder).err(),
    };
    match refusal_of_first_page.map(|refusal| refusal.cause) {
        Some(Cause::SpansAllocations) => Cause::NotGpuMemory.into(),
        _ => failure,
    }
}
