// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The C side, as bindgen reads it from `bindings.h`.

#![allow(
    clippy::all,
    clippy::restriction,
    dead_code,
    non_camel_case_types,
    non_snake_case,
    non_upper_case_globals,
    unreachable_pub,
    unsafe_op_in_unsafe_fn
)]

include!(env!("RS_PEERMEM_BINDINGS"));
