// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The module under test, as an administrator sees it.

use crate::cuda::GpuBuffer;
use crate::harness::{command, setting};
use crate::{dma_buf, pcie, sim};
use std::collections::HashMap;
use std::fs::{self, File};
use std::ops::Index;
use std::path::Path;

const CONTROL: &str = "nvidia-current-open-peermem";
pub const PROC: &str = "/proc/driver/rs_peermem";

pub fn load() {
    load_with(&[]).unwrap();
}

pub fn load_persistent() {
    load_with(&["persistent_api_support=1"]).unwrap();
}

/// Runs `check` on a fresh load for each kind of pin that the backend has. Nothing may be left.
pub fn with_each_kind_of_pin(check: impl Fn()) {
    let values = match &*setting("BACKEND") {
        "dma-buf" => &[1][..],
        _ => &[0, 1],
    };
    for value in values {
        load_with(&[&format!("persistent_api_support={value}")]).unwrap();
        check();
        assert_idle();
        unload().unwrap();
    }
}

pub fn load_with(parameters: &[&str]) -> Result<(), String> {
    command(
        "modprobe",
        &[&["--first-time", "rs_peermem"], parameters].concat(),
    )
    .map(drop)
}

/// Loads whichever module the harness wants tested, such that regions get callback pins. NVIDIA's
/// does that by default in the version at hand.
pub fn load_for_callback_pins(peerdirect_support: u8) {
    let peerdirect = format!("peerdirect_support={peerdirect_support}");
    match &*setting("SUBJECT") {
        "rs_peermem" => load_with(&["persistent_api_support=0", &peerdirect]).unwrap(),
        _ => drop(command("modprobe", &["--first-time", CONTROL, &peerdirect]).unwrap()),
    }
}

/// Loads NVIDIA's module instead.
pub fn load_control() {
    command("modprobe", &["--first-time", CONTROL]).unwrap();
}

pub fn unload() -> Result<(), String> {
    command("rmmod", &[&setting("MODULE_NAME")]).map(drop)
}

pub fn unload_any() -> Result<(), String> {
    match Path::new("/sys/module")
        .join(setting("MODULE_NAME"))
        .exists()
    {
        true => unload(),
        false => Ok(()),
    }
}

/// Has the loaded module pin `gpu` until the file is closed, whichever backend it has.
pub fn pin(gpu: &GpuBuffer) -> File {
    match &*setting("BACKEND") {
        "dma-buf" => dma_buf::export(gpu.address, gpu.size).unwrap(),
        _ => sim::offer(gpu.address, gpu.size).unwrap().file,
    }
}

/// Asserts that the loaded module holds nothing of any region.
#[track_caller]
pub fn assert_idle() {
    assert_eq!(
        (
            sim::count(sim::GPU, "pins"),
            sim::count(sim::GPU, "mappings"),
            pcie::iommu_bytes()
        ),
        (0, 0, 0),
        "a pin or mapping is left"
    );
    assert_eq!(sysfs("refcnt"), "0");
    if setting("SUBJECT") == "rs_peermem" {
        assert_eq!(
            (text("regions"), status().number("pinned_bytes")),
            (String::new(), 0)
        );
    }
}

pub fn sysfs(file: &str) -> String {
    let path = format!("/sys/module/{}/{file}", setting("MODULE_NAME"));
    fs::read_to_string(path).unwrap().trim_end().into()
}

pub fn text(file: &str) -> String {
    fs::read_to_string(format!("{PROC}/{file}")).unwrap()
}

pub fn status() -> Record {
    Record::parse(&text("status").trim_end().replace('\n', " "))
}

pub fn regions() -> Vec<Record> {
    text("regions").lines().map(Record::parse).collect()
}

pub fn failures() -> Vec<Record> {
    text("failures").lines().map(Record::parse).collect()
}

/// A line, read by the rules in `Documentation/reference.md`.
#[derive(Debug)]
pub struct Record {
    fields: HashMap<String, String>,
    pub explanation: String,
}

impl Record {
    fn parse(line: &str) -> Self {
        let (fields, explanation) = line.split_once(" # ").unwrap_or((line, ""));
        let pairs = fields
            .split(' ')
            .map(|field| field.split_once('=').expect(line));
        Self {
            fields: pairs
                .map(|(key, value)| (key.into(), value.into()))
                .collect(),
            explanation: explanation.into(),
        }
    }

    pub fn number(&self, key: &str) -> u64 {
        match self[key].strip_prefix("0x") {
            Some(digits) => u64::from_str_radix(digits, 16).unwrap(),
            None => self[key].parse().unwrap(),
        }
    }
}

impl Index<&str> for Record {
    type Output = str;

    fn index(&self, key: &str) -> &str {
        self.fields
            .get(key)
            .unwrap_or_else(|| panic!("no {key} in {self:?}"))
    }
}
