// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An exporter of dma-bufs, for kernels that have no peer-memory core.
//!
//! A program trades a range of its GPU memory for a dma-buf at `/dev/rs_peermem`, and hands that
//! to the NIC's driver. The kernel then calls these, and any number of importers may overlap:
//!
//! ```text
//! ioctl -> attach -> map -> (the NIC works) -> unmap -> detach -> release
//! ```

mod buffer;
mod device;
mod memlock;

pub(crate) use device::Registration;

pub(crate) const NAME: &str = "dma-buf";

/// What to say when [`Registration::new`] fails.
pub(crate) const REFUSED: &str = "could not create /dev/rs_peermem";

/// The parameters are about the peer-memory core, and so change nothing here.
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

    /// For the log: where these differ from what the parameters ask for, and why.
    pub(crate) fn remark(self) -> &'static str {
        match self.persistent_api_support {
            true => "",
            false => "; persistent_api_support=0 is ignored, as importers cannot give memory back",
        }
    }
}
