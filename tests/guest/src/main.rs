// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The scenarios, and what they use to drive the guest. A scenario fails by panicking.

mod bytes;
mod child;
mod cuda;
mod dma_buf;
mod harness;
mod leftovers;
mod log;
mod module;
mod pcie;
mod perftest;
mod placed;
mod process;
mod race;
mod scenarios;
mod sim;
mod verbs;

#[allow(warnings, clippy::all, clippy::undocumented_unsafe_blocks)]
mod bindings {
    include!(concat!(env!("OUT_DIR"), "/bindings.rs"));
}

use std::{env, fs};

fn main() {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["all"] => harness::run(fs::read_to_string("/scenarios").unwrap().lines()),
        ["list"] => scenarios::list(),
        ["run", name] => scenarios::named(name)(),
        ["child", role] => child::play(role),
        _ => panic!("usage: guest all | list | run NAME | child ROLE"),
    }
}
