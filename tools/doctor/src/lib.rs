// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Judges a host from its facts alone, so that a snapshot gives what its host gave.
//!
//! [`diagnosis`] runs the table in `needs` over a [`topology`]. [`compare`] sets hosts side by
//! side, and [`usage`] says who holds GPU memory. Nothing here parses arguments or prints.

#![forbid(unsafe_code)]

pub mod code;
pub mod compare;
pub mod diagnosis;
pub mod expect;
pub mod ignore;
pub mod refusal;
pub mod root;
pub mod routes;
pub mod snapshot;
pub mod suggestion;
pub mod topology;
pub mod usage;

mod checks;
mod needs;
mod vacancies;
