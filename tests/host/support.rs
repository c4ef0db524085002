// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the tests share.

use crate::gpu::{self, FreeCallback, PinKind};
use crate::region::{Ledger, Pinner, Refusal, Region, Request, Revoker, Role, Span};
use crate::runtime::{Records, Uid};
use proptest::test_runner::{Config, RngSeed};
use std::ops::Range;

pub(crate) const NO_REVOKER: Revoker = Revoker {
    revoke: |_| unreachable!(),
    id: 0,
};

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

/// A fresh ledger, and a GPU whose memory is `allocation`.
pub(crate) fn with_gpu_memory(allocation: Range<u64>) -> Ledger {
    gpu::reset(&[allocation]);
    Ledger::new().unwrap()
}

pub(crate) fn pin(ledger: &Ledger, start: u64, len: u64) -> Result<Region, Refusal> {
    let role = Role {
        kind: PinKind::Persistent,
        has_fallback: false,
        records_declines: true,
    };
    let pinner = Pinner::new(ledger.clone(), FreeCallback(|_| unreachable!())).unwrap();
    let mut region = Region::new(ledger, &Request::of_current_process(Span { start, len }));
    pinner.pin(role, &mut region).map(|()| region)
}

pub fn pins() -> Vec<Range<u64>> {
    gpu::state(|state| state.pins.iter().map(|pin| pin.range.clone()).collect())
}

/// A whole file, as `reader` would get it.
pub fn read(file: impl Records, reader: u32) -> String {
    let (mut text, mut from) = (String::new(), 0);
    while let Some(position) = file.seek(from, Uid(reader)) {
        file.show(position, Uid(reader), &mut text).unwrap();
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
