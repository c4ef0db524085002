// SPDX-License-Identifier: GPL-2.0 OR MIT

// The module's own source, for a crate root to include.

#[path = "../../rust/backend/mod.rs"]
mod backend;
#[path = "../../rust/bindings/mod.rs"]
mod bindings;
#[path = "../../rust/gpu/mod.rs"]
mod gpu;
#[path = "../../rust/region/mod.rs"]
mod region;
#[path = "../../rust/runtime/mod.rs"]
mod runtime;
#[path = "../../rust/stats/mod.rs"]
mod stats;
