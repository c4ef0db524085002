// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What the orphaned callback pins of each user and each container hold.
//!
//! The RDMA core refunds an MR's charge to `RLIMIT_MEMLOCK` when it is deregistered. An orphan
//! stays pinned after that, with about 40 bytes of the GPU driver's for each page. A table that the
//! driver has leaked is as large, and counts here until the module is unloaded.

use super::account::Account;
use crate::runtime::{IdTable, Process};

/// An account with as many orphans, or as many bytes in them, gets no new callback pin. A process
/// that exits leaves orphans for a moment, and both limits are above what one job is likely to
/// have.
const MAX_PINS: u64 = 4096;
const MAX_BYTES: u64 = 1 << 40;

/// Leaks outlast their containers, so the whole host may have only this many accounts' worth.
const LEAKING_ACCOUNTS: u64 = 4;

#[derive(Clone, Copy)]
struct Held {
    account: Account,
    pins: u64,
    bytes: u64,
}

pub(super) struct Orphans {
    /// Only those that have orphans.
    accounts: IdTable<Held>,
    leaked_tables: u64,
    leaked_bytes: u64,
}

impl Orphans {
    pub(super) fn new() -> Self {
        Self {
            accounts: IdTable::new(),
            leaked_tables: 0,
            leaked_bytes: 0,
        }
    }

    pub(super) fn is_at_limit(&self, owner: &Process) -> bool {
        let mut entries = Account::all_of(owner).filter_map(|account| self.find(account));
        let is_full = |pins, bytes| pins >= MAX_PINS || bytes >= MAX_BYTES;
        is_full(
            self.leaked_tables / LEAKING_ACCOUNTS,
            self.leaked_bytes / LEAKING_ACCOUNTS,
        ) || entries.any(|(_, held)| is_full(held.pins, held.bytes))
    }

    pub(super) fn add_leak(&mut self, owner: &Process, bytes: u64) {
        self.leaked_tables = self.leaked_tables.saturating_add(1);
        self.leaked_bytes = self.leaked_bytes.saturating_add(bytes);
        self.add(owner, bytes);
    }

    pub(super) fn add(&mut self, owner: &Process, bytes: u64) {
        for account in Account::all_of(owner) {
            if let Some(held) = self
                .find(account)
                .and_then(|(id, _)| self.accounts.get_mut(id))
            {
                held.pins = held.pins.saturating_add(1);
                held.bytes = held.bytes.saturating_add(bytes);
            } else {
                // Without memory for an entry, this one orphan is not counted.
                _ = self.accounts.insert(Held {
                    account,
                    pins: 1,
                    bytes,
                });
            }
        }
    }

    pub(super) fn remove(&mut self, owner: &Process, bytes: u64) {
        for account in Account::all_of(owner) {
            let Some((id, _)) = self.find(account) else {
                continue;
            };
            if let Some(held) = self.accounts.get_mut(id).filter(|held| held.pins > 1) {
                held.pins = held.pins.saturating_sub(1);
                held.bytes = held.bytes.saturating_sub(bytes);
            } else {
                self.accounts.remove(id);
            }
        }
    }

    fn find(&self, account: Account) -> Option<(u64, Held)> {
        let mut entries = self.accounts.iter_from(0);
        entries.find_map(|(id, held)| (held.account == account).then_some((id, *held)))
    }
}
