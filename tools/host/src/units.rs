// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Sizes, for people.

pub fn bytes(count: u64) -> String {
    let units = ["bytes", "KiB", "MiB", "GiB", "TiB"];
    let power = (count.max(1).ilog2() as usize / 10).min(units.len() - 1);
    let value = format!("{:.1}", count as f64 / (1u64 << (10 * power)) as f64);
    format!("{} {}", value.trim_end_matches(".0"), units[power])
}
