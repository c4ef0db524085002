// SPDX-License-Identifier: GPL-2.0 OR MIT

//! `--ignore`: the findings that an administrator has accepted.

use crate::code::{Code, Finding};
use anyhow::{ensure, Result};
use rs_peermem_host::facts::Facts;
use rs_peermem_host::names;

#[derive(Default)]
pub struct Ignored {
    codes: Vec<Code>,
    /// Each by every name that a finding may use.
    pub devices: Vec<String>,
}

impl Ignored {
    /// A device need not exist, since one command line serves a whole fleet.
    pub fn parse(words: &[String], facts: &Facts) -> Result<Self> {
        let mut ignored = Self::default();
        for word in words
            .iter()
            .map(|word| word.trim())
            .filter(|word| !word.is_empty())
        {
            let letters = |text: &str| text.to_lowercase().replace(['-', '_'], "");
            if let Some(code) = Code::ALL
                .iter()
                .find(|it| letters(it.name()) == letters(word))
            {
                ignored.codes.push(*code);
                continue;
            }
            let name = names::nic(word).map_or(word.into(), |nic| nic.name);
            let nic = facts
                .nics()
                .find(|nic| nic.name.eq_ignore_ascii_case(&name));
            let gpu =
                names::gpu_number(word).and_then(|number| facts.own_gpus().nth(number as usize));
            let is_a_name = word.contains(|c: char| c.is_ascii_digit()) && !word.contains('-');
            ensure!(
                nic.is_some() || is_a_name || name.ends_with(|c: char| c.is_ascii_digit()),
                "--ignore {word}: that is neither a finding's code, such as memlock-low, nor a \
                 device, such as mlx5_0, GPU0 or 0000:3b:00.0"
            );
            let address = names::pci_address(word).or(gpu.map(|gpu| gpu.address.clone()));
            let at_address = facts
                .nics()
                .filter(|nic| address.is_some() && nic.pci == address);
            for nic in at_address.chain(nic) {
                ignored
                    .devices
                    .extend(nic.pci.iter().chain([&nic.name]).cloned());
            }
            ignored.devices.extend(address.into_iter().chain([name]));
        }
        Ok(ignored)
    }

    pub fn has_code(&self, code: Code) -> bool {
        self.codes.contains(&code)
    }

    pub fn covers(&self, finding: &Finding) -> bool {
        self.has_code(finding.code)
            || finding
                .devices
                .iter()
                .any(|device| self.devices.contains(device))
    }
}
