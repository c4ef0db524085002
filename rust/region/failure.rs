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
    // A single page cannot leave its allocation, so there that refusal means other memory.
    let is_one_page = PageRange::covering(recorder.span()).ok() == first_page(recorder);
    match failure.cause {
        Cause::SpansAllocations if is_one_page => Cause::NotGpuMemory.into(),
        _ => match probe_first_page(pinner, kind, recorder) {
            Err(refusal) if refusal.cause == Cause::NotGpuMemory => refusal,
            _ => failure,
        },
    }
}

/// Whether the request starts in memory that takes such a pin. The cost does not depend on its
/// length.
pub(crate) fn probe_first_page(
    pinner: &Pinner,
    kind: PinKind,
    recorder: &Recorder,
) -> Result<(), Failure> {
    let page = first_page(recorder).ok_or(Cause::NotGpuMemory)?;
    pinner
        .probe(kind, page, recorder)
        .map_err(|failure| match failure.cause {
            Cause::SpansAllocations => Cause::NotGpuMemory.into(),
            _ => failure,
        })
}

fn first_page(recorder: &Recorder) -> Option<PageRange> {
    let start = recorder.span().start;
    PageRange::covering(Span { start, len: 1 }).ok()
}
