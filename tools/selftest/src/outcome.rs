// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What came of one test.

use serde::{Deserialize, Serialize};
use std::fmt;

/// An error that is no failure: the test does not apply to this port or this route.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub struct Skip {
    pub reason: String,
    /// The test applies, and this process could not run it. So nothing shows that all is well.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_prevented: bool,
}

impl Skip {
    pub fn new(reason: impl Into<String>) -> Self {
        Self {
            reason: reason.into(),
            is_prevented: false,
        }
    }

    pub fn prevented(reason: String) -> Self {
        Self {
            reason,
            is_prevented: true,
        }
    }

    /// `None` for a failure. The reason has all the error's context.
    pub fn of(error: &anyhow::Error) -> Option<Self> {
        Some(Self {
            reason: format!("{error:#}"),
            ..error.downcast_ref::<Self>()?.clone()
        })
    }
}

impl fmt::Display for Skip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.reason)
    }
}

impl std::error::Error for Skip {}

#[derive(Clone, Default, Deserialize, Serialize)]
pub struct Figures {
    pub register_microseconds: u64,
    pub write_bytes_per_second: u64,
    pub read_bytes_per_second: u64,
    /// Only a test within one node has the large region.
    pub large_region_bytes: Option<u64>,
    pub large_register_microseconds: Option<u64>,
}

impl Figures {
    pub fn rates(&self) -> [(&'static str, u64); 2] {
        [
            ("writes", self.write_bytes_per_second),
            ("reads", self.read_bytes_per_second),
        ]
    }

    /// `minimum` is in bytes a second.
    pub fn check_bandwidth(&self, minimum: Option<u64>) -> anyhow::Result<()> {
        let gigabits = |bytes: u64| bytes as f64 * 8e-9;
        for ((transfers, rate), minimum) in self.rates().into_iter().zip(minimum.iter().cycle()) {
            let [found, wanted] = [rate, *minimum].map(gigabits);
            anyhow::ensure!(
                rate >= *minimum,
                "{transfers} run at {found:.2} Gb/s, and --min-bandwidth is {wanted:.2} Gb/s"
            );
        }
        Ok(())
    }
}

#[derive(Clone, Deserialize, Serialize)]
#[serde(tag = "outcome", rename_all = "lowercase")]
pub enum Outcome {
    Passed(Figures),
    Failed { reason: String },
    Skipped(Skip),
}

impl Outcome {
    pub fn of(result: anyhow::Result<Figures>) -> Self {
        match result {
            Ok(figures) => Self::Passed(figures),
            Err(error) => Skip::of(&error).map_or_else(
                || Self::Failed {
                    reason: format!("{error:#}"),
                },
                Self::Skipped,
            ),
        }
    }

    pub fn skip(&self) -> Option<&Skip> {
        match self {
            Self::Skipped(skip) => Some(skip),
            _ => None,
        }
    }

    pub fn has_passed(&self) -> bool {
        matches!(self, Self::Passed(_))
    }

    pub fn has_failed(&self) -> bool {
        matches!(self, Self::Failed { .. })
    }
}
