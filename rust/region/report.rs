// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ledger as text: the files in `/proc/driver/rs_peermem`, and lines for the log.
//!
//! Scripts depend on the files' format, which `Documentation/proc.md` defines. Keys may be added,
//! but never removed or renamed.

use super::history::Incident;
use super::ledger::{Books, Ledger, Request};
use super::Cause;
use crate::gpu::MAX_PIN_BYTES;
use crate::runtime::{Records, Uid};
use core::fmt::{self, Display, Formatter, Write};

/// What this build of the module is, and how it was loaded.
#[derive(Clone, Copy)]
pub(crate) struct Identity {
    pub(crate) version: &'static str,
    pub(crate) runtime: &'static str,
    pub(crate) backend: &'static str,
    pub(crate) pins: &'static str,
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

/// The log's line for a failure. It has no address, as the log may be open to all.
impl Display for Incident {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}[{}]: {} failed: {}, errno {}: {} (repeats go only to /proc/driver/rs_peermem)",
            self.request.process.name,
            self.request.process.pid,
            self.step.name(),
            self.failure.cause.name(),
            self.failure.errno.number(),
            self.failure,
        )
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

impl Request {
    fn is_visible_to(&self, reader: Uid) -> bool {
        reader == Uid::ROOT || reader == self.process.uid
    }
}

/// `status`: one record, so that its numbers are of one moment.
pub(crate) struct Status(pub(crate) Ledger, pub(crate) Identity);

impl Records for Status {
    fn seek(&self, from: usize, _reader: Uid) -> Option<usize> {
        (from == 0).then_some(0)
    }

    fn show(&self, _position: usize, _reader: Uid, out: &mut dyn Write) -> fmt::Result {
        let Self(ledger, identity) = self;
        writeln!(out, "version={}", identity.version)?;
        writeln!(out, "runtime={}", identity.runtime)?;
        writeln!(out, "backends={}", identity.backend)?;
        writeln!(out, "pins={}", identity.pins)?;
        writeln!(out, "max_region_bytes={MAX_PIN_BYTES}")?;

        let books = ledger.read();
        let totals = &books.totals;
        writeln!(out, "regions={}", books.regions.len())?;
        writeln!(out, "pinned_bytes={}", totals.pinned_bytes.0)?;
        writeln!(out, "registered={}", totals.registered.0)?;
        writeln!(out, "revoked={}", totals.revoked.0)?;
        writeln!(out, "failed={}", totals.failed.0)?;
        writeln!(out, "declined={}", totals.declined.0)?;
        for (cause, count) in Cause::ALL.iter().zip(&totals.by_cause) {
            writeln!(out, "cause.{}={}", cause.name(), count.0)?;
        }
        Ok(())
    }
}

/// `regions`. A position is an index into the table of regions.
pub(crate) struct Regions(pub(crate) Ledger);

impl Records for Regions {
    fn seek(&self, from: usize, reader: Uid) -> Option<usize> {
        let books = self.0.read();
        let mut regions = books.regions.iter_from(from);
        let (index, _) = regions.find(|(_, listing)| listing.request.is_visible_to(reader))?;
        Some(index)
    }

    fn show(&self, position: usize, reader: Uid, out: &mut dyn Write) -> fmt::Result {
        let books = self.0.read();
        let listing = books.regions.get(position);
        let Some(listing) = listing.filter(|listing| listing.request.is_visible_to(reader)) else {
            return Ok(());
        };
        write!(
            out,
            "id={} {} pin={} state={} pinned_bytes={} ",
            listing.id,
            listing.request,
            listing.kind.name(),
            listing.state,
            listing.pinned_bytes
        )?;
        match &listing.mapping {
            Some(mapping) => writeln!(
                out,
                "device={} segments={}",
                mapping.device, mapping.segments
            ),
            None => writeln!(out, "device=none segments=0"),
        }
    }
}

/// `failures`, declines included. A position is an incident's id.
pub(crate) struct Failures(pub(crate) Ledger);

impl Records for Failures {
    fn seek(&self, from: usize, reader: Uid) -> Option<usize> {
        incidents(&self.0.read(), reader)
            .map(|(incident, _)| incident.id as usize)
            .filter(|id| *id >= from)
            .min()
    }

    fn show(&self, position: usize, reader: Uid, out: &mut dyn Write) -> fmt::Result {
        let books = self.0.read();
        let found = incidents(&books, reader).find(|(incident, _)| incident.id == position as u64);
        let Some((incident, outcome)) = found else {
            return Ok(());
        };
        writeln!(
            out,
            "id={} time={} {} outcome={outcome} step={} cause={} errno={} # {}",
            incident.id,
            incident.time,
            incident.request,
            incident.step.name(),
            incident.failure.cause.name(),
            incident.failure.errno.number(),
            incident.failure,
        )
    }
}

/// The incidents that `reader` may see, each with its outcome.
fn incidents(books: &Books, reader: Uid) -> impl Iterator<Item = (&Incident, &'static str)> {
    let failures = books.failures.iter().map(|incident| (incident, "failed"));
    let declines = books.declines.iter().map(|incident| (incident, "declined"));
    failures
        .chain(declines)
        .filter(move |(incident, _)| incident.request.is_visible_to(reader))
}
