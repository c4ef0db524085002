// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the tests share.

use crate::backend::{Registration, Settings};
use crate::bindings::rs_reader;
use crate::doubles::core::Claim;
use crate::doubles::{gpu, kernel};
use crate::runtime::{Errno, Reader, Records};
use crate::stats::Stats;
use proptest::test_runner::{Config, RngSeed};
use std::ops::Range;

/// The same cases on every run, unless `PROPTEST_RNG_SEED` asks for others.
pub fn seeded(cases: u32) -> Config {
    let config = Config {
        cases,
        failure_persistence: None,
        ..Config::default()
    };
    match config.rng_seed {
        RngSeed::Random => Config {
            rng_seed: RngSeed::Fixed(0x7273_706d),
            ..config
        },
        RngSeed::Fixed(_) => config,
    }
}

/// Loads the module with its default parameters, on a GPU whose memory is `allocation`.
pub(crate) fn with_gpu_memory(allocation: Range<u64>) -> (Stats, Registration) {
    gpu::reset(&[allocation]);
    let stats = Stats::new().unwrap();
    let registration = Registration::new(stats.clone(), Settings::new(false, true));
    (stats, registration.unwrap())
}

#[derive(Debug, PartialEq)]
pub(crate) enum Refusal {
    Declined,
    Failed(Errno),
}

/// Offers a range to the persistent client.
pub(crate) fn pin(start: u64, len: u64) -> Result<Claim, Refusal> {
    let mut claim = Claim::acquire(false, start, len).ok_or(Refusal::Declined)?;
    claim.get_pages().map_err(Refusal::Failed)?;
    Ok(claim)
}

pub fn pins() -> Vec<Range<u64>> {
    let mut pins: Vec<_> =
        gpu::state(|state| state.pins.values().map(|pin| pin.range.clone()).collect());
    pins.sort_by_key(|range| range.start);
    pins
}

/// A whole file, as the user `euid` on the host would get it.
pub(crate) fn read(file: impl Records, euid: u32) -> String {
    let reader = rs_reader {
        pid_namespace: kernel::HOST_NAMESPACE,
        euid,
        has_host_sys_admin: false,
    };
    read_as(file, reader)
}

pub(crate) fn read_as(file: impl Records, reader: rs_reader) -> String {
    let (mut text, mut from, reader) = (String::new(), 0, Reader(reader));
    while let Some(position) = file.seek(from, &reader) {
        file.show(position, &reader, &mut text).unwrap();
        from = position + 1;
    }
    text
}

/// Each value of `key` in `text`.
pub fn values<'a>(text: &'a str, key: &str) -> Vec<&'a str> {
    let fields = text.split_whitespace();
    fields
        .filter_map(|field| field.strip_prefix(key)?.strip_prefix('='))
        .collect()
}
