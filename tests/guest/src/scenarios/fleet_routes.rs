// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The part of `rs-peermem selftest` between nodes that depends on the backend.

use super::fleet::{expect_of_both, selftest};
use crate::harness::setting;
use crate::module;

scenarios!(
    fn two_nodes_move_gpu_memory_by_each_route_beside_host_memory() {
        module::load();
        let route = match &*setting("BACKEND") {
            "dma-buf" => "dma-buf-module  passed",
            _ => "peer-memory     passed",
        };
        let phrases = [
            route,
            "dma-buf-cuda    passed",
            "host-memory     passed",
            "Every byte",
        ];
        expect_of_both(&mut selftest(""), 0, &phrases);
    }
);
