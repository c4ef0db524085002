// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The modules that are installed for one kernel, and which of them modprobe would take.

use crate::operators::Operator;
use crate::{file_name, Host};
use std::path::{Path, PathBuf};

pub struct Modules {
    pub dir: PathBuf,
    /// Also those that depmod has not seen, or has passed over for another of the same name.
    files: Vec<PathBuf>,
    /// `modules.dep` and `modules.symbols`.
    chosen: String,
    symbols: String,
}

impl Modules {
    /// The directory that has one for each kernel.
    pub fn parent(host: &Host) -> &'static Path {
        match host.is_dir("/lib/modules") || !host.is_dir("/usr/lib/modules") {
            true => Path::new("/lib/modules"),
            false => Path::new("/usr/lib/modules"),
        }
    }

    /// Looks at every file, as a build must.
    pub fn of(host: &Host, release: &str) -> Self {
        Self::at(host, Self::parent(host).join(release), |_| true)
    }

    /// Goes by depmod's index for the kernel's own modules, of which there are thousands.
    pub fn indexed(host: &Host, release: &str) -> Self {
        Self::indexed_at(host, Self::parent(host).join(release))
    }

    fn indexed_at(host: &Host, dir: PathBuf) -> Self {
        let own = dir.join("kernel");
        let mut modules = Self::at(host, dir, |place| place != own);
        // Ubuntu's precompiled drivers and NVIDIA's installer put their modules among the kernel's.
        let mut added = [host.entries(&own), host.entries(own.join("drivers/video"))].concat();
        added.retain(|path| file_name(path).starts_with("nvidia"));
        let mut files = with_files_under(host, added);
        let is_wanted = |name: &str| {
            let starts = ["nvidia", "ib_", "mlx5_core"];
            starts.iter().any(|start| name.starts_with(start)) || is_peer_client(name)
        };
        files.extend(modules.listed(is_wanted).filter(|file| host.is_file(file)));
        modules.files.extend(files);
        modules.files.sort();
        modules.files.dedup();
        modules
    }

    /// Those of the Operator's driver container.
    pub(crate) fn inside(host: &Host, operator: Operator, release: &str) -> Self {
        let parent = Path::new(operator.root()).join("lib/modules");
        Self::indexed_at(host, parent.join(release))
    }

    fn at(host: &Host, dir: PathBuf, is_walked: impl Fn(&Path) -> bool) -> Self {
        // One at a time, because Arch's extramodules can be a link.
        let mut places = host.entries(&dir);
        places.retain(|place| {
            is_walked(place) && !place.ends_with("build") && !place.ends_with("source")
        });

        let index = |name| host.text(dir.join(name)).unwrap_or_default();
        Self {
            chosen: index("modules.dep"),
            symbols: index("modules.symbols"),
            files: with_files_under(host, places),
            dir,
        }
    }

    /// The files whose names, to modprobe, pass `test`.
    pub fn matching(&self, test: impl Fn(&str) -> bool) -> Vec<PathBuf> {
        let passes = |file: &&PathBuf| module_name(file).is_some_and(|name| test(&name));
        self.files.iter().filter(passes).cloned().collect()
    }

    /// The files that depmod has listed.
    pub fn chosen(&self) -> impl Iterator<Item = PathBuf> + '_ {
        let paths = self.chosen.lines().filter_map(|line| line.split_once(':'));
        paths.map(|(path, _)| self.dir.join(path))
    }

    pub fn is_chosen(&self, file: &Path) -> bool {
        self.chosen().any(|path| path == file)
    }

    /// Those that are on the disk or in depmod's index, and whose names pass `test`.
    pub(crate) fn listed<'a>(
        &'a self,
        test: impl Fn(&str) -> bool + 'a,
    ) -> impl Iterator<Item = PathBuf> + 'a {
        let files = self.files.iter().cloned().chain(self.chosen());
        files.filter(move |file| module_name(file).is_some_and(|name| test(&name)))
    }

    pub fn lists(&self, test: impl Fn(&str) -> bool) -> bool {
        self.listed(test).next().is_some()
    }

    /// The file that `modprobe name` would load. Without depmod's word, one that was added later
    /// counts for more than the kernel's own.
    pub fn named(&self, name: &str) -> Option<PathBuf> {
        let files = self.matching(|found| found == name).into_iter();
        files.min_by_key(|file| (!self.is_chosen(file), self.is_the_kernels(file)))
    }

    pub fn is_the_kernels(&self, file: &Path) -> bool {
        file.starts_with(self.dir.join("kernel"))
    }

    /// The name of the module that depmod found to export `symbol`.
    pub fn exporter_of(&self, symbol: &str) -> Option<&str> {
        let prefix = format!("alias symbol:{symbol} ");
        self.symbols
            .lines()
            .find_map(|line| line.strip_prefix(&prefix))
    }
}

/// The modules that are under `places`, or among them.
fn with_files_under(host: &Host, places: Vec<PathBuf>) -> Vec<PathBuf> {
    let files = places.iter().flat_map(|place| host.files_under(place));
    let files = files.chain(places.clone());
    files.filter(|file| module_name(file).is_some()).collect()
}

/// What modprobe calls the module in `file`, which may not be its name in the kernel.
pub fn module_name(file: &Path) -> Option<String> {
    let name = file_name(file);
    let (stem, compression) = name.rsplit_once(".ko")?;
    let is_module = ["", ".gz", ".xz", ".zst"].contains(&compression);
    is_module.then(|| stem.replace('-', "_"))
}

/// Whether modprobe's `name` is a client of the peer-memory core. Amazon's `efa_nv_peermem` is not.
pub fn is_peer_client(name: &str) -> bool {
    is_nvidias_client(name) || ["rs_peermem", "nv_peer_mem"].contains(&name)
}

/// By its own name, or by one of Debian's.
pub fn is_nvidias_client(name: &str) -> bool {
    name.strip_suffix("_peermem").is_some_and(is_gpu_driver)
}

/// Debian adds the flavour and the branch to the name, as in `nvidia_current_open` and
/// `nvidia_tesla_470`. Any other word makes it another module, such as arm64's `nvidia_cspmu`.
pub fn is_gpu_driver(name: &str) -> bool {
    let is_a_variant = |word: &str| {
        ["current", "legacy", "open", "server", "tesla"].contains(&word)
            || word.starts_with(|c: char| c.is_ascii_digit())
    };
    let mut words = name.split('_');
    words.next() == Some("nvidia") && words.all(is_a_variant)
}
