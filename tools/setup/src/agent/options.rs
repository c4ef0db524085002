// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The agent's command line.

use clap::Args;
use rs_peermem_host::operators::Operator;

#[derive(Args)]
pub struct Options {
    /// The GPU driver is the host's own, so do not wait for the GPU Operator
    #[arg(long)]
    host_gpu_driver: bool,
    /// OFED is the host's own, so do not wait for the Network Operator
    #[arg(long)]
    host_ofed: bool,
    /// For /readyz and /metrics
    #[arg(long, default_value_t = 9847)]
    pub port: u16,
    /// The module's parameters
    #[arg(value_name = "NAME=VALUE", value_parser = parameter)]
    parameters: Vec<String>,
}

fn parameter(text: &str) -> Result<String, &'static str> {
    text.contains('=')
        .then(|| text.into())
        .ok_or("write it as NAME=VALUE")
}

impl Options {
    /// Those whose flags must be set.
    pub fn operators(&self) -> impl Iterator<Item = Operator> {
        let all = [
            (Operator::Gpu, self.host_gpu_driver),
            (Operator::Network, self.host_ofed),
        ];
        all.into_iter()
            .filter_map(|(operator, is_hosts)| (!is_hosts).then_some(operator))
    }

    /// As the kernel takes them.
    pub fn parameters(&self) -> String {
        self.parameters.join(" ")
    }
}
