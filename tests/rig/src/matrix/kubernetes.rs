// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The Helm chart before a real API server, and in a guest with a real kubelet.

use super::{providers, release, Cell};
use crate::cache::CACHE;
use crate::host::Scratch;
use crate::machine::APPLICATIONS;
use crate::provision::{self, NvidiaSource};
use crate::scenarios;
use crate::spec::{Driver, STOCK};
use crate::variant::Variant;
use anyhow::{ensure, Result};
use check::command::{attempt, expect_all, run};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use xshell::{cmd, Shell};

const CHART: &str = "/src/packaging/helm/rs-peermem";
const VERSION: &str = env!("CARGO_PKG_VERSION");
/// A stand-in for the Prometheus Operator's, which checks no field.
const POD_MONITORS: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: podmonitors.monitoring.coreos.com}
spec:
  group: monitoring.coreos.com
  names: {kind: PodMonitor, plural: podmonitors}
  scope: Namespaced
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
";

pub fn cells() -> Vec<Cell> {
    vec![
        Cell::new("kubernetes_chart", "The Helm chart", chart),
        Cell::new(
            "kubernetes_kubelet",
            "The agent, through the Operators' sequences",
            kubelet,
        ),
    ]
}

fn program(package: &str, name: &str) -> Result<PathBuf> {
    Ok(provision::from_conda_forge(package, package)?
        .join("bin")
        .join(name))
}

/// Ends with the cell.
struct Daemon(Child);

impl Daemon {
    fn start(command: impl Into<Command>) -> Result<Self> {
        Ok(Self(
            command
                .into()
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()?,
        ))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

const ETCD: &str =
    "--listen-client-urls=http://127.0.0.1:23790 --advertise-client-urls=http://127.0.0.1:23790
    --listen-peer-urls=http://127.0.0.1:23800";
/// No controller makes service accounts, or takes the taints off a node. The watch cache needs a
/// newer etcd than conda-forge has.
const API_SERVER: &str =
    "--etcd-servers=http://127.0.0.1:23790 --bind-address=127.0.0.1 --secure-port=16443
    --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --cert-dir=certs
    --token-auth-file=tokens --service-account-issuer=rig --service-cluster-ip-range=10.0.0.0/24
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
    --disable-admission-plugins=ServiceAccount,TaintNodesByCondition --watch-cache=false
    --enable-priority-and-fairness=false --etcd-compaction-interval=0";

/// Into the shell's directory: the files that the API server's arguments name, and `config`.
fn write_credentials(sh: &Shell) -> Result<()> {
    run(cmd!(sh, "openssl genrsa -out accounts.key 2048"))?;
    sh.write_file("tokens", "rig,admin,1,system:masters\n")?;
    sh.write_file(
        "config",
        "{kind: Config, current-context: rig, users: [{name: rig, user: {token: rig}}],
          contexts: [{name: rig, context: {cluster: rig, user: rig}}],
          clusters: [{name: rig, cluster: {server: 'https://127.0.0.1:16443', insecure-skip-tls-verify: true}}]}",
    )?;
    Ok(())
}

/// On loopback, with `KUBECONFIG` set in `sh`, whose directory takes the files.
fn start_api_server(sh: &Shell, kubectl: &Path) -> Result<[Daemon; 2]> {
    write_credentials(sh)?;
    let (etcd, server) = (
        program("etcd", "etcd")?,
        program("kubernetes-server", "kube-apiserver")?,
    );
    let daemons = [
        Daemon::start(sh.cmd(etcd).args(ETCD.split_whitespace()))?,
        Daemon::start(sh.cmd(server).args(API_SERVER.split_whitespace()))?,
    ];
    sh.set_var("KUBECONFIG", sh.current_dir().join("config"));
    let wait = "until $0 get namespace default; do sleep 1; done";
    run(cmd!(sh, "timeout 900 sh -c {wait} {kubectl}")).map(|_| daemons)
}

fn chart() -> Result<String> {
    let (helm, kubectl) = (
        program("kubernetes-helm", "helm")?,
        program("kubernetes-client", "kubectl")?,
    );
    let sh = Shell::new()?;
    let dir = sh.create_temp_dir()?;
    sh.change_dir(dir.path());
    run(cmd!(sh, "{helm} lint --strict {CHART}"))?;
    for mistake in [
        "hostOFED=true",
        "port=http",
        "moduleParameters.persistent=0",
        "cacheDir=tmp",
    ] {
        let (is_accepted, said) = attempt(cmd!(sh, "{helm} template {CHART} --set {mistake}"))?;
        ensure!(!is_accepted && said.contains("schema"), "{mistake}: {said}");
    }

    let _daemons = start_api_server(&sh, &kubectl)?;
    run(cmd!(sh, "{kubectl} apply -f -").stdin(POD_MONITORS))?;
    run(cmd!(
        sh,
        "{kubectl} wait --for=condition=Established --timeout=15m crd --all"
    ))?;
    let others = "hostOfed=true,hostGpuDriver=true,podMonitor.enabled=true,moduleParameters.persistent_api_support=0";
    run(cmd!(sh, "{helm} install usual {CHART}"))?;
    run(cmd!(sh, "{helm} install other {CHART} --set {others}"))?;
    run(cmd!(
        sh,
        "{kubectl} apply -f /src/packaging/helm/preload-pod.yaml"
    ))?;
    let stored = |object: &str| run(cmd!(sh, "{kubectl} get {object} --output=yaml"));
    let image = format!("image: localhost/rs-peermem:{VERSION}");
    expect_all(
        &stored("daemonset/usual")?,
        &[
            &image,
            "gpu.deploy.driver: \"true\"",
            "mofed.wait: \"false\"",
            "HostToContainer",
        ],
    )?;
    expect_all(&stored("pod/gpudirect-job")?, &[&image])?;
    expect_all(&stored("podmonitor/other")?, &["port: http"])?;
    let other = stored("daemonset/other")?;
    expect_all(
        &other,
        &[
            "--host-ofed",
            "--host-gpu-driver",
            "persistent_api_support=0",
        ],
    )?;
    ensure!(
        !other.contains("/run/") && !other.contains("nodeSelector:"),
        "{other}"
    );

    let server = program("kubernetes-server", "kube-apiserver")?;
    let versions = [
        run(cmd!(sh, "{helm} version --short"))?,
        run(cmd!(sh, "{server} --version"))?,
    ];
    Ok(format!(
        "Linted, and installed with no node | Helm {}, {}",
        versions[0].trim(),
        versions[1].trim()
    ))
}

/// Leaves in `/cache/kubernetes` what the scenario in the guest needs.
fn kubelet() -> Result<String> {
    provision::install(
        "buildah catatonit containerd containernetworking-plugins jq netavark runc",
    )?;
    let sh = Shell::new()?;
    let image = release::image()?;

    let (host, dir) = (Scratch::new(&STOCK)?, Path::new(CACHE).join("kubernetes"));
    sh.remove_path(&dir)?;
    sh.change_dir(sh.create_dir(&dir)?);
    let ofed = host.ofed_dir();
    run(cmd!(sh, "cp -R {ofed} ."))?;
    sh.copy_file(image, "agent.tar")?;
    let pause = "export STORAGE_DRIVER=vfs
        buildah() { command buildah --root $PWD/store --runroot /tmp/buildah \"$@\"; }
        pause=$(buildah from scratch); buildah copy $pause /usr/bin/catatonit /pause
        buildah config --entrypoint '[\"/pause\", \"-P\"]' $pause
        buildah commit $pause oci-archive:pause.tar:localhost/pause:1";
    run(cmd!(sh, "sh -ec {pause}"))?;
    add_programs(&sh)?;
    write_credentials(&sh)?;
    sh.write_file("etcd.arguments", ETCD)?;
    sh.write_file("kube-apiserver.arguments", API_SERVER)?;
    let kbuild = std::fs::canonicalize(host.kernel.modules().join("build/scripts"))?;
    let kbuild = kbuild.with_file_name("");
    sh.write_file(
        "values.yaml",
        format!("hostPaths: [/lib/modules, /usr/src, {}]", kbuild.display()),
    )?;
    for (name, variant) in [("new", Variant::Driver580), ("old", Variant::Debian)] {
        let source = variant.nvidia_source(&NvidiaSource::fetch()?)?;
        let to = sh.create_dir(format!("{name}/usr/src/nvidia-{}", source.version))?;
        for file in ["Kbuild", "nvidia/nv-p2p.h", "nvidia-peermem/peer_mem.h"] {
            sh.write_file(
                to.join("kernel-open").join(file),
                sh.read_file(source.dir.join(file))?,
            )?;
        }
        let modules =
            sh.create_dir(format!("{name}/lib/modules/{}/kernel", host.kernel.release))?;
        sh.copy_file(
            providers::doubles(&host.kernel, Driver::Open, variant)?.gpu,
            modules,
        )?;
    }

    host.make(&[])?;
    APPLICATIONS.run(&host, &scenarios::named("kubernetes")?)?;
    let (kubelet, containerd) = (
        run(cmd!(sh, "bin/kubelet --version"))?,
        run(cmd!(sh, "containerd --version"))?,
    );
    let containerd = containerd.split(' ').nth(2).unwrap_or_default();
    Ok(format!(
        "Ran perftest in an unprivileged pod after each step | {}, containerd {containerd}",
        kubelet.trim()
    ))
}

/// Links them into `bin`.
fn add_programs(sh: &Shell) -> Result<()> {
    let bin = sh.create_dir("bin")?;
    for (package, names) in [
        ("etcd", "etcd"),
        ("kubernetes-client", "kubectl"),
        ("kubernetes-helm", "helm"),
        ("kubernetes-node", "kubelet"),
        (
            "kubernetes-server",
            "kube-apiserver kube-controller-manager kube-scheduler",
        ),
    ] {
        for name in names.split(' ') {
            std::os::unix::fs::symlink(program(package, name)?, bin.join(name))?;
        }
    }
    Ok(())
}
