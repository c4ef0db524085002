// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The module's parameters.

/// The parameters are about the peer-memory core, and change nothing here.
#[derive(Clone, Copy)]
pub(crate) struct Settings {
    persistent_api_support: bool,
}

impl Settings {
    pub(crate) fn new(_peerdirect_support: bool, persistent_api_support: bool) -> Self {
        Self {
            persistent_api_support,
        }
    }

    pub(crate) fn pins(self) -> &'static str {
        "persistent"
    }

    /// For the line that a load logs: where the module departs from a parameter, and why.
    pub(crate) fn log_suffix(self) -> &'static str {
        match self.persistent_api_support {
            true => "",
            false => "; persistent_api_support=0 is ignored, as importers cannot give memory back",
        }
    }
}
