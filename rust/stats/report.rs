// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The statistics as text: the files in `/proc/driver/rs_peermem`, and lines for the log.
//!
//! Scripts depend on the files' format, which `Documentation/reference.md` defines. Keys may be
//! added, but never removed or renamed.

use super::cause::Cause;
use super::history::FailureRecord;
use super::request::Request;
use super::state::{Gpu, Outcome, PinKind, RegionState, State, Stats};
use crate::runtime::{Reader, Records};
use core::fmt::{self, Display, Formatter, Write};

/// What this build of the module is, and how it was loaded.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub(crate) version: &'static str,
    pub(crate) runtime: &'static str,
    pub(crate) backend: &'static str,
    pub(crate) pins: &'static str,
    pub(crate) persistent_api_default: i32,
    pub(crate) max_region_bytes: u64,
}

/// The log's line for a load.
impl Display for Identity {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "version {} loaded: {} backend, {} pins, {} runtime",
            self.version, self.backend, self.pins, self.runtime
        )
    }
}

/// The log's line for a refusal. It has no address, as the log may be open to all.
pub(super) struct LogLine<'a> {
    pub(super) record: &'a FailureRecord,
    pub(super) outcome: Outcome,
    pub(super) left_out: u64,
}

impl Display for LogLine<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let FailureRecord {
            request: Request { process, span },
            step,
            failure,
            ..
        } = self.record;
        write!(
            f,
            "{}[{}]: {} {}: {}, errno {}: {} (uid {}, {} bytes",
            process.name,
            process.pid,
            step.name(),
            self.outcome.name(),
            failure.cause.name(),
            failure.errno.number(),
            failure.cause.explanation(),
            process.uid.0,
            span.len
        )?;
        match self.left_out {
            0 => f.write_char(')'),
            count => write!(f, "; {count} more were not logged)"),
        }
    }
}

impl Outcome {
    fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Declined => "declined",
        }
    }
}

/// A UUID is written as `nvidia-smi -L` has it.
impl Display for Gpu {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let uuid = match self {
            Self::Unknown => return f.write_str("none"),
            Self::Several => return f.write_str("several"),
            Self::Uuid(uuid) => uuid,
        };
        f.write_str("GPU")?;
        for (index, byte) in (0..16).zip(uuid) {
            let dash = if matches!(index, 0 | 4 | 6 | 8 | 10) {
                "-"
            } else {
                ""
            };
            write!(f, "{dash}{byte:02x}")?;
        }
        Ok(())
    }
}

/// The fields that `regions` and `failures` share.
impl Display for Request {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Self { process, span } = self;
        write!(
            f,
            "pid={} uid={} comm={} address={:#x} length={}",
            process.pid, process.uid.0, process.name, span.start, span.len
        )
    }
}

/// `status`: one record, so that its numbers are of one moment.
pub(crate) struct Status(pub(crate) Stats, pub(crate) Identity);

impl Records for Status {
    fn seek(&self, from: usize, _reader: &Reader) -> Option<usize> {
        (from == 0).then_some(0)
    }

    fn show(&self, _position: usize, _reader: &Reader, out: &mut dyn Write) -> fmt::Result {
        let Self(stats, identity) = self;
        writeln!(out, "version={}", identity.version)?;
        writeln!(out, "runtime={}", identity.runtime)?;
        writeln!(out, "backends={}", identity.backend)?;
        writeln!(out, "pins={}", identity.pins)?;
        writeln!(
            out,
            "persistent_api_default={}",
            identity.persistent_api_default
        )?;
        writeln!(out, "max_region_bytes={}", identity.max_region_bytes)?;

        let state = stats.lock();
        let counters = &state.counters;
        writeln!(out, "regions={}", state.regions.len())?;
        writeln!(out, "pinned_bytes={}", counters.pinned_bytes.0)?;
        writeln!(out, "registered={}", counters.registered.0)?;
        writeln!(out, "revoked={}", counters.revoked.0)?;
        writeln!(out, "failed={}", counters.failed.0)?;
        writeln!(out, "declined={}", counters.declined.0)?;
        writeln!(out, "shared={}", counters.shared.0)?;
        writeln!(out, "orphaned={}", counters.orphaned.0)?;
        for (cause, count) in Cause::ALL.iter().zip(state.causes.iter()) {
            writeln!(out, "cause.{}={}", cause.name(), count.0)?;
        }
        Ok(())
    }
}

/// `regions`. A position is a region's id.
pub(crate) struct Regions(pub(crate) Stats);

impl Records for Regions {
    /// Stops at other users' regions too, so that no reader scans them all under the lock.
    fn seek(&self, from: usize, _reader: &Reader) -> Option<usize> {
        let (id, _) = self.0.lock().regions.iter_from(from as u64).next()?;
        Some(id as usize)
    }

    fn show(&self, position: usize, reader: &Reader, out: &mut dyn Write) -> fmt::Result {
        let state = &mut *self.0.lock();
        let region = state.regions.get_mut(position as u64);
        let Some(region) = region.filter(|region| reader.may_see(&region.request.process)) else {
            return Ok(());
        };
        let kind = match region.kind {
            PinKind::Persistent => "persistent",
            PinKind::Callback => "callback",
        };
        let (name, mapping) = match region.state {
            RegionState::Pinned => ("pinned", None),
            RegionState::Mapped(mapping) => ("mapped", Some(mapping)),
            RegionState::Orphaned => ("orphaned", None),
            RegionState::Revoked => ("revoked", None),
        };
        write!(
            out,
            "id={position} {} pin={kind} state={name} pinned_bytes={} ",
            region.request, region.pinned_bytes
        )?;
        match mapping {
            Some(it) => write!(out, "device={} segments={}", it.device, it.segments)?,
            None => write!(out, "device=none segments=0")?,
        }
        write!(
            out,
            " gpu={} first_page={:#x}",
            region.location.gpu, region.first_page
        )?;
        match region.location.physical {
            Some(physical) => writeln!(out, " memory={:016x}", state.secret.hash(physical)),
            None => writeln!(out, " memory=none"),
        }
    }
}

/// `failures`, declines included. A position is a record's id.
pub(crate) struct Failures(pub(crate) Stats);

impl Records for Failures {
    fn seek(&self, from: usize, reader: &Reader) -> Option<usize> {
        records(&self.0.lock(), reader)
            .map(|(record, _)| record.id as usize)
            .filter(|id| *id >= from)
            .min()
    }

    fn show(&self, position: usize, reader: &Reader, out: &mut dyn Write) -> fmt::Result {
        let state = self.0.lock();
        let found = records(&state, reader).find(|(record, _)| record.id == position as u64);
        let Some((record, outcome)) = found else {
            return Ok(());
        };
        let outcome = outcome.name();
        writeln!(
            out,
            "id={} time={} {} outcome={outcome} step={} cause={} errno={} # {}",
            record.id,
            record.time,
            record.request,
            record.step.name(),
            record.failure.cause.name(),
            record.failure.errno.number(),
            record.failure,
        )
    }
}

/// The records that `reader` may see, each with its outcome.
fn records<'a>(
    state: &'a State,
    reader: &'a Reader,
) -> impl Iterator<Item = (&'a FailureRecord, Outcome)> {
    let failures = state
        .failures
        .iter()
        .map(|record| (record, Outcome::Failed));
    let declines = state
        .declines
        .iter()
        .map(|record| (record, Outcome::Declined));
    failures
        .chain(declines)
        .filter(move |(record, _)| reader.may_see(&record.request.process))
}
