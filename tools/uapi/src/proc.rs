// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The files in `/proc/driver/rs_peermem`, by the rules in `Documentation/reference.md`.

use std::collections::BTreeMap;

pub const DIR: &str = "/proc/driver/rs_peermem";
pub const STATUS: &str = "/proc/driver/rs_peermem/status";
pub const REGIONS: &str = "/proc/driver/rs_peermem/regions";
pub const FAILURES: &str = "/proc/driver/rs_peermem/failures";

/// The keys of `status` that count something, apart from the causes.
pub const COUNTERS: [&str; 7] = [
    "regions",
    "pinned_bytes",
    "registered",
    "shared",
    "revoked",
    "failed",
    "declined",
];

/// A line of `regions` or `failures`, or the whole of `status`.
pub struct Record<'a> {
    fields: BTreeMap<&'a str, &'a str>,
    pub explanation: &'a str,
}

impl<'a> Record<'a> {
    pub fn of_line(line: &'a str) -> Self {
        let (fields, explanation) = line.split_once(" # ").unwrap_or((line, ""));
        let fields = fields.split_whitespace();
        Self {
            fields: fields.filter_map(|field| field.split_once('=')).collect(),
            explanation,
        }
    }

    pub fn of_status(text: &'a str) -> Self {
        Self {
            fields: text
                .lines()
                .flat_map(|line| Self::of_line(line).fields)
                .collect(),
            explanation: "",
        }
    }

    pub fn get(&self, key: &str) -> Option<&'a str> {
        self.fields.get(key).copied()
    }

    /// Empty if the key is absent.
    pub fn text(&self, key: &str) -> &'a str {
        self.get(key).unwrap_or_default()
    }

    /// Zero if the key is absent.
    pub fn number(&self, key: &str) -> u64 {
        let text = self.text(key);
        let hexadecimal = |digits| u64::from_str_radix(digits, 16);
        text.strip_prefix("0x")
            .map_or_else(|| text.parse(), hexadecimal)
            .unwrap_or(0)
    }

    /// The count that `status` has for each cause.
    pub fn causes(&self) -> impl Iterator<Item = (&'a str, u64)> + '_ {
        let keys = self.fields.keys();
        keys.filter_map(|key| Some((key.strip_prefix("cause.")?, self.number(key))))
    }
}
