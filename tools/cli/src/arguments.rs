// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The command line, from which the man pages and the completions are also made.

use crate::values;
use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgAction, Args, CommandFactory, Parser, Subcommand, ValueEnum};
use clap_complete::Shell;
use rs_peermem_doctor::expect::Expected;
use rs_peermem_doctor::routes::Route;
use rs_peermem_host::{names, Severity};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

/// Says why GPUDirect RDMA does not work on a host, and how to fix that
#[derive(Parser)]
#[command(name = "rs-peermem", version, disable_help_subcommand = true)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Give a verdict for each route, then what is wrong and the fix
    ///
    /// It changes nothing, and needs no root. The exit status is 0 if some route works; 1 if none
    /// does, a device is lost, or most NICs are down; and 2 if it could not run or could not tell.
    /// NO_COLOR=1 turns colour off, and CLICOLOR_FORCE=1 turns it on.
    Doctor(Doctor),
    /// Write what doctor reads to a small archive, for a bug report
    ///
    /// It has no host name, serial number, GUID, UUID, kernel address or user's process.
    Snapshot(Snapshot),
    /// List the nodes whose snapshots differ from those of like nodes
    ///
    /// Where one value is sounder than another, the nodes with the worse one are listed, however
    /// many they are. The exit status is 0 if none differs, 1 if some do or all have a fault, and 2
    /// if a snapshot is damaged or missing, or no two nodes are alike.
    Compare(Compare),
    /// Draw the PCIe tree of GPUs and NICs, and find the best NIC for each GPU
    ///
    /// GPUs are numbered in the order of their addresses. The exit status is 0, or with --env 1 if
    /// no GPU has a live NIC.
    Topo(Topo),
    /// Show who has pinned how much, and the recent failures
    ///
    /// The exit status is 1 if the module is not loaded, except with --prometheus.
    Status(Status),
    /// Move real data to and from GPU memory, within a node or between nodes, and check the bytes
    ///
    /// The last line names the routes that passed, and those that were not tried. The exit status
    /// is 0 if all that was tried passed, 1 if any failed or a required route is unavailable, and 2
    /// if nothing could be tried, or a limit such as `ulimit -l` kept a test from running.
    Selftest(Selftest),
    /// Run a program with the preload library, which turns ibv_reg_mr on GPU memory into dma-buf
    ///
    /// The library also logs why a registration fails. The exit status is the program's, or 127 if
    /// it is not found, or 126 if it cannot be run.
    Run {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true)]
        command: Vec<OsString>,
    },
    /// Add the preload library to a container, for the CDI specification and the Enroot hook
    #[command(hide = true)]
    ContainerHook { root: Option<PathBuf> },
    /// Write the man pages and the completions, for `make tools`
    #[command(hide = true)]
    Generate { dir: PathBuf },
}

#[derive(Args)]
pub struct Doctor {
    /// Look at the host whose files are under this directory, or at a snapshot
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub root: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print one line, CODE: CAUSE. The code is "ok" for status 0, and "not-checked" for 2
    #[arg(long, conflicts_with = "json")]
    pub brief: bool,
    /// Print metrics, for node_exporter's textfile collector, and exit with 0 if it could run
    #[arg(long, conflicts_with_all = ["json", "brief"])]
    pub prometheus: bool,
    /// Exit with 1 unless this route works, and print its fix; may be repeated
    #[arg(long, value_name = "ROUTE", ignore_case = true, value_delimiter = ',')]
    pub require: Vec<RouteName>,
    /// Exit with 1 if a finding is at least this severe
    #[arg(long, value_name = "SEVERITY", ignore_case = true, value_parser = severity())]
    pub fail_on: Option<Severity>,
    /// Leave out the findings with this code, or about this device; may be repeated
    ///
    /// A device is a NIC's name, a PCI address, or GPU0 in the order of the addresses. It need not
    /// exist. On a host that seems to have lost a GPU the numbers may have shifted, so there GPU0
    /// means the baseline's, or else a lost one that was the first. Ignoring a finding does not make
    /// a route work.
    #[arg(long, value_name = "CODE|DEVICE", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// In a pod, judge the node, and not this container's devices and limits
    #[arg(long)]
    pub for_node: bool,
    /// Exit with 1 if the host differs from this snapshot of a good one
    #[arg(long, value_name = "SNAPSHOT")]
    pub baseline: Option<PathBuf>,
    /// Exit with 1 if fewer devices work, or a NIC is slower: gpus=8,nics=8,rate=400G
    ///
    /// Each part is optional. The NICs are the RDMA devices on the kind of card that the GPUs use.
    #[arg(long, value_name = "WHAT=N", value_delimiter = ',', value_parser = values::expectation)]
    expect: Vec<Expected>,
}

impl Doctor {
    pub fn expected(&self) -> Expected {
        let last_first = self.expect.iter().rev().copied();
        last_first.fold(Expected::default(), Expected::or)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum RouteName {
    /// ibv_reg_mr on a GPU pointer, through a peer-memory client or EFA's own driver
    #[value(aliases = ["peer_memory", "peermem"])]
    PeerMemory,
    /// ibv_reg_dmabuf_mr, by the program or by `rs-peermem run`
    #[value(aliases = ["dma_buf", "dmabuf"])]
    DmaBuf,
    /// ibv_reg_mr on cudaHostAlloc memory, as on DGX Spark, Thor and GeForce
    #[value(aliases = ["host_memory", "host"])]
    HostMemory,
}

impl RouteName {
    pub fn get(self) -> Route {
        match self {
            Self::PeerMemory => Route::PeerMemory,
            Self::DmaBuf => Route::DmaBuf,
            Self::HostMemory => Route::HostMemory,
        }
    }
}

fn severity() -> impl TypedValueParser<Value = Severity> {
    PossibleValuesParser::new(Severity::ALL.map(Severity::name)).try_map(|name| {
        let mut all = Severity::ALL.into_iter();
        all.find(|severity| name.eq_ignore_ascii_case(severity.name()))
            .ok_or("no such severity")
    })
}

#[derive(Args)]
pub struct Snapshot {
    /// The archive, which must not exist; - is standard output
    #[arg(default_value = "rs-peermem-snapshot.tar.gz")]
    pub file: PathBuf,
    /// The same as FILE
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    pub output: Option<PathBuf>,
    /// Record the host whose files are under this directory
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub root: PathBuf,
}

#[derive(Args)]
pub struct Compare {
    /// Snapshots, or directories of them. A node is named after its file, or after the directory of
    /// a file with the default name
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,
    /// Compare every node with this snapshot of a good one, and not with its like
    #[arg(long, value_name = "SNAPSHOT")]
    pub baseline: Option<PathBuf>,
    /// Exit with 2 if fewer snapshots than this are within an hour of the newest
    #[arg(long, value_name = "COUNT")]
    pub nodes: Option<usize>,
    /// Leave out the findings with this code, or this device; may be repeated
    #[arg(long, value_name = "CODE|DEVICE", value_delimiter = ',')]
    pub ignore: Vec<String>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Topo {
    /// Look at the host whose files are under this directory, or at a snapshot
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub root: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print NCCL_IB_HCA and UCX_NET_DEVICES for this host, as lines of shell
    #[arg(long, conflicts_with = "json")]
    pub env: bool,
}

#[derive(Args)]
pub struct Status {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Print metrics, for node_exporter's textfile collector
    #[arg(long, conflicts_with = "json")]
    pub prometheus: bool,
    /// Show only this Slurm job. Exit with 0 if it holds no registered memory, 1 if it does, and 2
    /// if that cannot be told
    #[arg(long, value_name = "ID", conflicts_with_all = ["prometheus", "pid"])]
    pub job: Option<u64>,
    /// Show only this process, and what it holds of one that has ended
    #[arg(long, conflicts_with = "prometheus")]
    pub pid: Option<u64>,
    /// Look at the host whose files are under this directory
    #[arg(long, value_name = "DIR", default_value = "/")]
    pub root: PathBuf,
}

#[derive(Args)]
pub struct Selftest {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Exit with 1 unless this route passes on every GPU; may be repeated
    #[arg(long, value_name = "ROUTE", ignore_case = true, value_delimiter = ',')]
    pub require: Vec<RouteName>,
    /// Test only this GPU: 0 or GPU0 as CUDA numbers them, or a PCI address
    #[arg(long, value_name = "GPU", value_parser = names::gpu)]
    pub gpu: Option<names::Gpu>,
    /// Test only this RDMA device or port, such as mlx5_0 or mlx5_0:1
    #[arg(long, value_name = "NIC", value_parser = names::nic)]
    pub nic: Option<names::Nic>,
    /// The traffic class that the fabric's lossless queue needs, as for jobs
    #[arg(long, value_name = "N", env = "NCCL_IB_TC", hide_env_values = true, default_value_t = 0, value_parser = values::nccl_byte)]
    pub traffic_class: u8,
    /// The service level that jobs use
    #[arg(long, value_name = "N", env = "NCCL_IB_SL", hide_env_values = true, default_value_t = 0, value_parser = values::nccl_byte)]
    pub service_level: u8,
    /// The GID of a RoCE port, in place of the one that `topo` shows
    #[arg(long, value_name = "N")]
    pub gid_index: Option<u8>,
    /// The size of each transfer, up to 1G: bytes, or a number with K, M or G for powers of 1,024
    #[arg(long, value_name = "SIZE", default_value = "8M", value_parser = values::size)]
    pub size: u32,
    /// Give up after this long, in all: seconds, or a number with s, m or h
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = values::duration)]
    pub timeout: Duration,
    /// Fail a test that is slower than this, such as 200, 200Gb/s or 25GB/s, which are equal
    #[arg(long, value_name = "RATE", value_parser = values::bandwidth)]
    pub min_bandwidth: Option<u64>,
    /// Wait for one other node, and test with it; on a port, or on ADDRESS:PORT
    #[arg(long, value_name = "PORT", group = "mode", num_args = 0..=1, default_missing_value = "18520")]
    pub listen: Option<String>,
    /// Test with the node that listens on HOST, or on HOST:PORT, at this side's --size
    #[arg(long, value_name = "HOST", group = "mode")]
    pub connect: Option<String>,
    /// Test a whole allocation; start one task on each node with srun
    #[arg(long, group = "mode")]
    pub slurm: bool,
    /// The first of the 16 TCP ports that the nodes of an allocation listen on
    #[arg(long, value_name = "PORT", default_value_t = 18520, requires = "slurm")]
    pub port: u16,
    /// Run nothing, and show two saved JSON results side by side
    ///
    /// The exit status is 1 if a test fails in the second, no longer runs, has under half its
    /// bandwidth, or takes ten times as long to register. It is 2 if there is nothing to compare.
    #[arg(long, value_names = ["FIRST", "SECOND"], group = "mode", num_args = 2, action = ArgAction::Set, conflicts_with = "json")]
    pub compare: Vec<PathBuf>,
}

pub fn generate(dir: &Path) -> Result<ExitCode> {
    fs::create_dir_all(dir)?;
    clap_mangen::generate_to(Arguments::command(), dir)?;
    for shell in [Shell::Bash, Shell::Fish, Shell::Zsh] {
        clap_complete::generate_to(shell, &mut Arguments::command(), "rs-peermem", dir)?;
    }
    Ok(ExitCode::SUCCESS)
}
