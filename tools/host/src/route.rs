// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways in which RDMA reaches a GPU's data.

#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    PeerMemory,
    DmaBuf,
    /// Plain RDMA on `cudaHostAlloc` memory, which is all that some GPUs have.
    HostMemory,
}

impl Route {
    pub const OF_GPU: [Self; 2] = [Self::PeerMemory, Self::DmaBuf];

    /// As options, JSON and metrics have it.
    pub fn name(self) -> &'static str {
        match self {
            Self::PeerMemory => "peer-memory",
            Self::DmaBuf => "dma-buf",
            Self::HostMemory => "host-memory",
        }
    }

    pub fn title(self) -> &'static str {
        match self {
            Self::PeerMemory => "peer memory",
            Self::DmaBuf => "dma-buf",
            Self::HostMemory => "host memory",
        }
    }
}
