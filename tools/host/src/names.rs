// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways in which people and tools name a GPU or a NIC.

#[derive(Clone, Debug, PartialEq)]
pub enum Gpu {
    /// As CUDA numbers them.
    Ordinal(u16),
    Address(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Nic {
    pub name: String,
    pub port: Option<u8>,
}

pub fn gpu(text: &str) -> Result<Gpu, String> {
    let ordinal = gpu_number(text).or(text.parse().ok()).map(Gpu::Ordinal);
    let gpu = ordinal.or(pci_address(text).map(Gpu::Address));
    gpu.ok_or("write it like 0, GPU0 or 0000:3b:00.0".into())
}

/// The number in `GPU0`.
pub fn gpu_number(text: &str) -> Option<u16> {
    text.to_lowercase().strip_prefix("gpu")?.trim().parse().ok()
}

/// `mlx5_0`, NCCL's `mlx5_0:1`, or the `mlx5_0/1` of `rdma link`.
pub fn nic(text: &str) -> Result<Nic, String> {
    let (name, port) = text.rsplit_once([':', '/']).unzip();
    let port = port.map(str::parse).transpose();
    Ok(Nic {
        name: name.unwrap_or(text).into(),
        port: port.or(Err("write it like mlx5_0 or mlx5_0:1"))?,
    })
}

/// As sysfs writes it. lspci leaves the domain out, and nvidia-smi gives it eight digits.
pub fn pci_address(text: &str) -> Option<String> {
    let hex = |part: &str| u32::from_str_radix(part, 16).ok();
    let (slot, function) = text.split_once('.')?;
    let numbers: Vec<u32> = slot.split(':').map(hex).collect::<Option<_>>()?;
    let (domain, bus, device) = match numbers[..] {
        [bus, device] => (0, bus, device),
        [domain, bus, device] => (domain, bus, device),
        _ => return None,
    };
    let function = hex(function)?;
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.{function:x}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_and_nics_are_understood_as_the_usual_tools_print_them() {
        for text in ["1", "GPU1", "gpu1"] {
            assert_eq!(gpu(text), Ok(Gpu::Ordinal(1)));
        }
        for text in ["0000:3b:00.0", "3b:00.0", "00000000:3B:00.0"] {
            assert_eq!(gpu(text), Ok(Gpu::Address("0000:3b:00.0".into())));
        }
        for (text, port) in [
            ("mlx5_0", None),
            ("mlx5_0:2", Some(2)),
            ("mlx5_0/2", Some(2)),
        ] {
            let name = "mlx5_0".into();
            assert_eq!(nic(text), Ok(Nic { name, port }));
        }
        assert!(gpu("H100").is_err() && nic("mlx5_0:x").is_err());
    }
}
