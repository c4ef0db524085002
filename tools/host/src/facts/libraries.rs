// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The libraries that a program which is started here would find.

use crate::sysfs::value;
use crate::{file_name, Host};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;
use std::path::PathBuf;

const USUAL_DIRS: [&str; 9] = [
    "/lib",
    "/lib64",
    "/usr/lib",
    "/usr/lib64",
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/lib/x86_64-linux-gnu",
    "/lib/aarch64-linux-gnu",
    "/.singularity.d/libs",
];

#[derive(Default, Deserialize, Serialize)]
#[serde(default)]
pub struct Libraries {
    pub has_libibverbs: bool,
    pub has_libcuda: bool,
    /// Of libibverbs' providers for this host's NICs, those that are absent.
    pub missing_providers: BTreeSet<String>,
}

impl Libraries {
    /// `None` if not even the C library is found, or if a directory cannot be read.
    pub(super) fn of(host: &Host, providers: BTreeSet<&str>) -> Option<Self> {
        let read = || {
            let dirs = search_path(host);
            let has = |name: &str| dirs.iter().any(|dir| host.is_file(dir.join(name)));
            let plugins = dirs
                .iter()
                .flat_map(|dir| host.entries(dir.join("libibverbs")));
            let plugins: Vec<String> = plugins.map(|file| file_name(&file)).collect();
            let is_missing = |provider: &&str| {
                let stem = format!("lib{provider}-rdmav");
                // Before rdma-core, a provider lay beside libibverbs.
                !plugins.iter().any(|name| name.starts_with(&stem)) && !has(&format!("{stem}2.so"))
            };
            let missing = providers.into_iter().filter(is_missing);
            has("libc.so.6").then(|| Self {
                has_libibverbs: has("libibverbs.so.1"),
                has_libcuda: has("libcuda.so.1"),
                missing_providers: missing.map(Into::into).collect(),
            })
        };
        host.checked(read).flatten()
    }
}

fn search_path(host: &Host) -> Vec<PathBuf> {
    let environment = value(host, "/proc/self/environ").unwrap_or_default();
    let given = environment
        .split('\0')
        .filter_map(|entry| entry.strip_prefix("LD_LIBRARY_PATH="))
        .flat_map(|path| path.split(':'));
    let files = [
        host.entries("/etc/ld.so.conf.d"),
        vec!["/etc/ld.so.conf".into()],
    ];
    let files = files.into_iter().flatten();
    let texts: Vec<String> = files.filter_map(|file| value(host, file)).collect();
    let configured = texts
        .iter()
        .flat_map(|text| text.lines())
        .filter_map(|line| line.split('#').next())
        .map(str::trim);
    let dirs = given.chain(configured).chain(USUAL_DIRS);
    dirs.filter(|dir| dir.starts_with('/'))
        .map(PathBuf::from)
        .collect()
}
