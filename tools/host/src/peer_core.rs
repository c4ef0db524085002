// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The peer-memory core, which OFED has, and some distributions' kernels.

use crate::kernel::Kernel;
use crate::module_file::ModuleFile;
use crate::modules::Modules;
use crate::operators::Operator;
use crate::options::Options;
use crate::symvers::{self, Export};
use crate::{file_name, version_numbers, Diagnostic, Host};
use std::path::{Path, PathBuf};

pub const PEER_SYMBOLS: [&str; 2] = [
    "ib_register_peer_memory_client",
    "ib_unregister_peer_memory_client",
];

/// The modules that OFED has had its core in: `ib_uverbs` from 24.07.
pub const OFED_CORES: [&str; 2] = ["ib_uverbs", "ib_core"];

const SET_OFED_DIR: &str = "set OFED_DIR to a directory like /usr/src/ofa_kernel/x86_64/RELEASE";

#[derive(Debug, PartialEq)]
pub enum Origin {
    Kernel,
    /// What OFED's build left for other modules: its headers and its `Module.symvers`.
    Ofed(PathBuf),
    /// OFED's module, without those.
    Module(PathBuf),
}

#[derive(Debug)]
pub struct PeerCore {
    pub origin: Origin,
    pub exports: Vec<Export>,
}

/// The installed module that has a core, or the `Module.symvers` of one that is in a container.
pub struct CoreModule {
    pub path: PathBuf,
    pub exports: Vec<Export>,
    /// Another kernel's, if the module is in `weak-updates`.
    built_for: Option<String>,
}

impl CoreModule {
    pub fn find(host: &Host, modules: &Modules) -> Option<Self> {
        if let Some(core) = Self::of_network_operator(host, &file_name(&modules.dir)) {
            return Some(core);
        }
        let container = Modules::inside(host, Operator::Network, &file_name(&modules.dir));
        // depmod may not have run yet.
        let mut names = Vec::from(OFED_CORES.map(String::from));
        let of_builds = ofed_builds(host)
            .into_iter()
            .filter_map(|it| it.exports(host)?.pop());
        names.extend(of_builds.map(|export| file_name(Path::new(&export.module))));

        let mut candidates = Vec::new();
        for modules in [modules, &container] {
            let indexed = modules.exporter_of(PEER_SYMBOLS[0]);
            candidates.extend(indexed.and_then(|name| modules.named(name)));
            candidates.extend(names.iter().filter_map(|name| added_module(modules, name)));
        }
        candidates.into_iter().find_map(|path| {
            let module = ModuleFile::read(host, &path).ok()?;
            Some(Self {
                exports: entry_points(&module.exports)?,
                built_for: module.release().map(Into::into),
                path,
            })
        })
    }

    /// Its container shares no module, and has replaced any core that the host has on disk.
    fn of_network_operator(host: &Host, release: &str) -> Option<Self> {
        Operator::Network.ready_since(host)?;
        let mut builds = ofed_builds(host);
        builds.retain(|build| {
            build.dir.starts_with(Operator::Network.root())
                && build.kernel.as_deref() == Some(release)
        });
        builds.into_iter().find_map(|build| {
            Some(Self {
                exports: build.exports(host)?,
                path: build.dir.join("Module.symvers"),
                built_for: None,
            })
        })
    }

    fn agrees_with(&self, exports: &[Export]) -> bool {
        let crc = |export: &Export| export.crc;
        self.exports.iter().map(crc).eq(exports.iter().map(crc))
    }
}

impl PeerCore {
    /// OFED's modules replace the kernel's, so its core comes first. The inner error is the
    /// evidence that there is none.
    pub(crate) fn find(
        host: &Host,
        kernel: &Kernel,
        module: Option<&CoreModule>,
        options: &Options,
    ) -> Result<Result<Self, Vec<String>>, Diagnostic> {
        if let Some(dir) = &options.ofed_dir {
            return Self::of_ofed(host, dir).map(Ok).map_err(|evidence| {
                Diagnostic::new("OFED_DIR has no peer-memory core", [evidence], SET_OFED_DIR)
            });
        }

        let release = &kernel.release;
        let built_for = module.and_then(|module| module.built_for.as_ref());
        let mut evidence = vec![format!(
            "kernel {release} does not export {}",
            PEER_SYMBOLS[0]
        )];
        let (builds, mut doubts) = (ofed_builds(host), Vec::new());
        if builds.is_empty() {
            evidence.push("there is no OFED in /usr/src/ofa_kernel".into());
        }
        for OfedBuild { dir, kernel: found } in builds {
            let shown = dir.display();
            if !host.is_dir(&dir) {
                evidence.push(format!("{shown} is a link to nothing"));
                continue;
            }
            if let Some(other) = found
                .as_ref()
                .filter(|it| *it != built_for.unwrap_or(release))
            {
                evidence.push(format!("{shown} is for kernel {other}"));
                continue;
            }
            match (Self::of_ofed(host, &dir), module) {
                (Ok(core), Some(module)) if module.agrees_with(&core.exports) => {
                    return Ok(Ok(core))
                }
                (_, Some(_)) => {}
                // OFED's packages leave this behind when they are removed.
                (_, None) if options.for_installation => {
                    evidence.push(format!("{shown} is there, but no module of that OFED is"));
                }
                (Ok(core), None) if found.is_some() => return Ok(Ok(core)),
                (Ok(_), None) => doubts.push(format!("{shown} does not name its kernel")),
                (Err(reason), None) => doubts.push(reason),
            }
        }

        let in_kernel = entry_points(&kernel.exports);
        let (origin, exports) = match (module, in_kernel) {
            (Some(module), Some(exports)) if module.agrees_with(&exports) => {
                (Origin::Kernel, exports)
            }
            (Some(module), _) => (Origin::Module(module.path.clone()), module.exports.clone()),
            (None, _) if !doubts.is_empty() => {
                let problem = format!("cannot tell whether OFED has a core for kernel {release}");
                let remedy = format!("{SET_OFED_DIR}, or BACKEND to dma-buf");
                return Err(Diagnostic::new(problem, doubts, remedy));
            }
            (None, Some(exports)) => (Origin::Kernel, exports),
            (None, None) => return Ok(Err(evidence)),
        };
        Ok(Ok(Self { origin, exports }))
    }

    /// OFED's `mlx5_core` states it. Without that module, the CRC of the core's entry point has to
    /// tell one OFED from another.
    pub(crate) fn ofed_version(&self, host: &Host, release: &str) -> String {
        let of_mlx5 = |modules: Modules| {
            let file = modules.named("mlx5_core");
            let file = file.filter(|file| !modules.is_the_kernels(file))?;
            let module = ModuleFile::read(host, &file).ok()?;
            module.info("version").map(String::from)
        };
        of_mlx5(Modules::of(host, release))
            .or_else(|| of_mlx5(Modules::inside(host, Operator::Network, release)))
            .unwrap_or_else(|| format!("{:08x}", self.exports[0].crc))
    }

    fn of_ofed(host: &Host, dir: &Path) -> Result<Self, String> {
        let file = dir.join("Module.symvers");
        let all =
            symvers::read(host, dir).map_err(|error| format!("{}: {error}", file.display()))?;
        let exports = entry_points(&all)
            .ok_or_else(|| format!("{} lacks {}", file.display(), PEER_SYMBOLS.join(" or ")))?;
        Ok(Self {
            origin: Origin::Ofed(dir.to_owned()),
            exports,
        })
    }
}

fn entry_points(exports: &[Export]) -> Option<Vec<Export>> {
    let find = |symbol: &&str| exports.iter().find(|it| it.symbol == *symbol).cloned();
    PEER_SYMBOLS.iter().map(find).collect()
}

/// The module `name`, if it is not the kernel's own.
fn added_module(modules: &Modules, name: &str) -> Option<PathBuf> {
    let files = modules.listed(|found| found == name);
    let added = files.filter(|file| !modules.is_the_kernels(file));
    added.min_by_key(|file| !modules.is_chosen(file))
}

/// Whether [`CoreModule::find`] has a module of OFED's to try. This opens none.
pub(crate) fn is_ofed_installed(modules: &Modules) -> bool {
    let has = |name: &str| added_module(modules, name).is_some();
    // Other vendors replace ib_core too, and keep any peer-memory core in a module of its own.
    match modules.exporter_of(PEER_SYMBOLS[0]) {
        Some(exporter) => OFED_CORES.contains(&exporter) && (has(exporter) || has("ib_core")),
        None => modules.exporter_of("ib_register_client").is_none() && has("ib_core"),
    }
}

/// Such as `25.10`, as OFED's `ofed_info` or the directory of its source has it.
pub(crate) fn installed_ofed_release(host: &Host) -> Option<String> {
    let sources = host.entries("/usr/src");
    let sources = sources.iter().rev().map(|dir| file_name(dir));
    let mut texts = host.text("/usr/bin/ofed_info").into_iter().chain(sources);
    texts.find_map(|text| {
        let mut prefixes = ["MLNX_OFED_LINUX-", "OFED-internal-", "ofa_kernel-"].into_iter();
        let (_, rest) = prefixes.find_map(|prefix| text.split_once(prefix))?;
        let [major, minor] = *version_numbers(rest.lines().next()?).first_chunk()?;
        Some(format!("{major}.{minor}"))
    })
}

/// Whether the running kernel has a peer-memory core.
pub fn is_running(host: &Host) -> Result<bool, Diagnostic> {
    let path = Path::new("/proc/kallsyms");
    let symbols = host.text(path).map_err(Diagnostic::io("read", path))?;
    Ok(!crate::kallsyms::exporters(&symbols, PEER_SYMBOLS[0]).is_empty())
}

/// The result of OFED's build for one kernel.
pub struct OfedBuild {
    pub dir: PathBuf,
    /// `default` can be any kernel's, and does not always say.
    pub kernel: Option<String>,
}

impl OfedBuild {
    /// The core's entry points, as its `Module.symvers` has them.
    pub fn exports(&self, host: &Host) -> Option<Vec<Export>> {
        PeerCore::of_ofed(host, &self.dir)
            .ok()
            .map(|core| core.exports)
    }
}

/// From each place where OFED's releases have kept them.
pub fn ofed_builds(host: &Host) -> Vec<OfedBuild> {
    const ARCHITECTURES: [&str; 3] = ["x86_64", "aarch64", "ppc64le"];
    let tops = [
        "/usr/src/ofa_kernel".into(),
        "/usr/src/ofa_kernel-dkms".into(),
        format!("{}/usr/src/ofa_kernel", Operator::Network.root()),
        format!("{}/usr/src/ofa_kernel-dkms", Operator::Network.root()),
    ];
    let entries = tops.iter().flat_map(|top| host.entries(top));
    let mut dirs: Vec<PathBuf> = entries
        .flat_map(|entry| match ARCHITECTURES.contains(&&*file_name(&entry)) {
            true => host.entries(entry),
            false => vec![entry],
        })
        .filter(|dir| !host.is_file(dir))
        .collect();
    dirs.sort_by_key(|dir| dir.ends_with("default"));

    let kernel_of = |dir: &Path| {
        let mut names = [dir.to_owned()].into_iter().chain(host.resolve(dir));
        if let Some(name) = names.find(|it| !it.ends_with("default")) {
            return Some(file_name(&name));
        }
        let settings = host.text(dir.join("configure.mk.kernel")).ok()?;
        let mut lines = settings.lines();
        lines.find_map(|line| Some(line.strip_prefix("KVERSION=")?.into()))
    };
    let builds = dirs.into_iter().map(|dir| OfedBuild {
        kernel: kernel_of(&dir),
        dir,
    });
    builds.collect()
}
