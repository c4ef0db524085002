// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The ways in which people write a size, a time, a bandwidth or a count of devices.

use rs_peermem_doctor::expect::Expected;
use rs_peermem_selftest::MAX_TRANSFER_BYTES;
use std::time::Duration;

/// `8M`, `8MB` and `8 MiB` are all 8 × 1024 × 1024 bytes.
pub fn size(text: &str) -> Result<u32, String> {
    let bytes = parse_size::Config::new()
        .with_binary()
        .parse_size(text.trim());
    match bytes.map_err(|error| format!("{error}; write it like 65536, 64K or 8M"))? {
        bytes @ 1..=MAX_TRANSFER_BYTES => Ok(bytes as u32),
        _ => Err("it must be from 1 byte to 1G".into()),
    }
}

/// A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    // To the parser, `5M` is five months.
    let text = text.trim().to_lowercase();
    let unit = if text.parse::<f64>().is_ok() { "s" } else { "" };
    let duration = humantime::parse_duration(&(text + unit));
    let duration = duration.map_err(|error| format!("{error}; write it like 90, 90s or 5m"))?;
    match !duration.is_zero() && duration.as_secs() <= u32::MAX.into() {
        true => Ok(duration),
        false => Err(format!(
            "it must be more than 0, and at most {} seconds",
            u32::MAX
        )),
    }
}

/// In bytes a second. As for a port's rate, `100` and `100G` are Gb/s. Only a capital B is bytes.
pub fn bandwidth(text: &str) -> Result<u64, String> {
    let amount = text
        .trim()
        .trim_end_matches("/sec")
        .trim_end_matches("/s")
        .trim_end_matches("ps")
        .trim_end_matches("it");
    let unit = amount.parse::<f64>().map_or("", |_| "G");
    let count = parse_size::parse_size([amount, unit].concat());
    let count = count.map_err(|error| format!("{error}; write it like 200Gb/s or 25GB/s"))?;
    Ok(count / if amount.ends_with('B') { 1 } else { 8 })
}

/// As NCCL reads its variables: in decimal or hexadecimal, and with nothing or -1 for the default.
pub fn nccl_byte(text: &str) -> Result<u8, std::num::ParseIntError> {
    match &*text.trim().to_lowercase() {
        "" | "-1" => Ok(0),
        number => number
            .strip_prefix("0x")
            .map_or(number.parse(), |hex| u8::from_str_radix(hex, 16)),
    }
}

/// One part of `--expect`: `gpus=8`, `nics=8`, `rate=400G`, or the last two as `nics=8@400G`.
pub fn expectation(text: &str) -> Result<Expected, String> {
    let usage = || "write it like gpus=8,nics=8,rate=400G".to_owned();
    let count = |text: &str| text.trim().parse().map_err(|_| usage());
    let rate = |text| u32::try_from(bandwidth(text)? / 125_000).map_err(|_| usage());
    let (name, value) = text.split_once('=').ok_or_else(usage)?;
    let mut part = Expected::default();
    match (&*name.trim().to_lowercase(), value.split_once('@')) {
        ("gpus" | "gpu", _) => part.gpus = Some(count(value)?),
        ("nics" | "nic", None) => part.nics = Some(count(value)?),
        ("nics" | "nic", Some((nics, each))) => {
            (part.nics, part.rate) = (Some(count(nics)?), Some(rate(each)?))
        }
        ("rate", _) => part.rate = Some(rate(value)?),
        _ => return Err(usage()),
    }
    Ok(part)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_and_times_are_understood_as_people_write_them() {
        for text in ["8388608", "8M", "8m", "8MB", "8 MiB", "8192k"] {
            assert_eq!(size(text), Ok(8 << 20), "{text}");
        }
        for text in ["300", "300s", "5m", "5M", "5 min", "4m 60s"] {
            assert_eq!(duration(text), Ok(Duration::from_secs(300)), "{text}");
        }
        for text in ["", "0", "-1", "8X", "2G"] {
            assert!(size(text).is_err() && duration(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_bandwidth_is_in_bits_unless_it_has_a_capital_b() {
        for text in [
            "200",
            "200G",
            "200 Gb/s",
            "200gbps",
            "200Gbit/s",
            "25GB/s",
            "25000 MBps",
        ] {
            assert_eq!(bandwidth(text), Ok(25_000_000_000), "{text}");
        }
        assert_eq!(bandwidth("1GiB/s"), Ok(1 << 30));
        assert!(bandwidth("fast").is_err() && bandwidth("").is_err());
    }
}
