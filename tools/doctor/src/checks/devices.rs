// SPDX-License-Identifier: GPL-2.0 OR MIT

//! GPUs and NICs that are missing, or that no program here can open.

use super::{advice, ofed, Condition, Context, Unread};
use crate::code::{Code, Finding};
use crate::routes::Route;
use crate::topology::{Nic, Topology};
use itertools::chain;
use rs_peermem_host::facts::{Container, Facts, PciDevice};
use rs_peermem_host::{quote, Step};

pub fn has_gpu(topology: &Topology<'_>, route: Route) -> Vec<Condition> {
    let any_gpu = |test| topology.facts.any_gpu(test);
    let [suits, works]: [fn(&PciDevice) -> bool; 2] = match route {
        Route::HostMemory => [|_| true, PciDevice::is_bound_gpu],
        _ => [PciDevice::has_gpudirect, PciDevice::is_usable_gpu],
    };
    vec![
        (any_gpu(|_| true), "there is no NVIDIA GPU"),
        (any_gpu(suits), "no GPU here supports GPUDirect RDMA"),
        (any_gpu(works), "NVIDIA's driver has no GPU"),
    ]
}

pub fn has_nic(topology: &Topology<'_>, _: Route) -> Vec<Condition> {
    let nics = topology.facts.rdma.as_ref();
    vec![(nics.map(|nics| !nics.is_empty()), "there is no RDMA device")]
}

pub fn has_nodes(topology: &Topology<'_>, route: Route) -> Vec<Condition> {
    let facts = topology.facts;
    vec![
        (Some(!lacks_gpu_nodes(facts)), "this container has no GPU"),
        (
            Some(topology.any_nic_for(route, Nic::is_accessible)),
            "/dev/infiniband lacks the NICs' device nodes",
        ),
    ]
}

pub fn unread_pci(topology: &Topology<'_>) -> Vec<Unread> {
    let is_unread = topology.facts.pci.is_none();
    vec![(is_unread, "the PCI devices (/sys/bus/pci/devices)")]
}

pub fn unread_nics(topology: &Topology<'_>) -> Vec<Unread> {
    let is_unread = topology.facts.rdma.is_none();
    vec![(is_unread, "the RDMA devices (/sys/class/infiniband)")]
}

/// A broken OFED can be why there is no RDMA device, and then comes first.
pub fn missing_nics(context: &Context<'_>) -> Vec<Finding> {
    let facts = context.topology.facts;
    no_rdma_device(facts).map_or(Vec::new(), |finding| {
        ofed::check(facts).into_iter().chain([finding]).collect()
    })
}

pub fn missing_nodes(context: &Context<'_>) -> Vec<Finding> {
    let topology = context.topology;
    chain(no_device_node(topology), no_gpu_node(topology.facts)).collect()
}

pub fn missing_gpus(context: &Context<'_>) -> Vec<Finding> {
    let facts = context.topology.facts;
    if facts.pci.is_some() && facts.gpus().next().is_none() && !facts.is_jetson() {
        let finding = Code::NoGpu
            .error("there is no NVIDIA GPU")
            .because("no PCI device has vendor 10de and a display class")
            .note(
                "Check that it is seated and powered, and in a virtual machine that it is passed \
                 through.",
            )
            .run("lspci -d 10de:");
        return vec![finding];
    }
    let (lost, present): (Vec<_>, Vec<_>) = facts.own_gpus().partition(|gpu| gpu.has_left_the_bus);
    let lost = lost.iter().map(|gpu| has_left_the_bus(facts, gpu));
    let unbound = present.iter().filter(|gpu| !gpu.is_bound_gpu());
    lost.chain(unbound.map(|gpu| no_gpu_driver(facts, gpu)))
        .chain(facts.own_gpus().filter_map(unsupported))
        .collect()
}

fn unsupported(gpu: &PciDevice) -> Option<Finding> {
    let (address, model) = (&gpu.address, gpu.model.as_deref().unwrap_or_default());
    (!gpu.has_gpudirect() && !gpu.is_integrated()).then(|| {
        Code::GpuUnsupported
            .error("a GPU has no GPUDirect RDMA")
            .about(address)
            .because(format!("GPU {address} is a {model}"))
            .note("NVIDIA allows it only on data-centre and professional GPUs.")
            .steps(advice::host_memory())
    })
}

pub fn has_left_the_bus(facts: &Facts, device: &PciDevice) -> Finding {
    let kind = if device.is_gpu { "GPU" } else { "NIC" };
    Code::DeviceLost
        .error(format!("a {kind} has fallen off the PCI bus"))
        .about(&device.address)
        .because(format!(
            "the configuration space of {} reads as all ones",
            device.address
        ))
        .run("sudo dmesg | grep -E 'Xid|AER|pci_channel'")
        .step(advice::repair(
            facts,
            "Power-cycle the node. If it happens again, have its power, its cooling and that \
             device checked.",
        ))
}

fn no_gpu_driver(facts: &Facts, gpu: &PciDevice) -> Finding {
    let (distro, address) = (facts.distro(), quote(&gpu.address));
    let holder = gpu.driver.as_deref().unwrap_or("no driver");
    let finding = Code::NoGpuDriver
        .error("a GPU is not bound to NVIDIA's driver")
        .about(&gpu.address)
        .because(format!("{} is held by {holder}", gpu.address));
    match holder {
        "vfio-pci" => finding
            .note(
                "It is set aside for a virtual machine. If none is to have it, take it out of any \
                 vfio-pci.ids, and:",
            )
            .run(format!("sudo driverctl unset-override {address}")),
        "nouveau" => install_driver(facts, gpu, finding)
            .run("echo 'blacklist nouveau' | sudo tee /etc/modprobe.d/no-nouveau.conf")
            .step(distro.refresh_initramfs_and_reboot()),
        _ if facts.running.module("nvidia").is_some() => finding
            .note(
                "The driver is loaded, and the kernel log says why it let the GPU go. If the bind \
                 fails, reboot.",
            )
            .run("sudo dmesg | grep NVRM")
            .run(format!(
                "echo {address} | sudo tee /sys/bus/pci/drivers/nvidia/bind"
            )),
        _ if facts.installed.has_gpu_operator => finding
            .because("the GPU driver is in the GPU Operator's container")
            .note("Read the log of this node's driver pod, and restart the pod."),
        _ => {
            let load = "sudo modprobe nvidia || sudo dmesg | grep NVRM";
            advice::with_signature_advice(facts, install_driver(facts, gpu, finding).run(load))
        }
    }
}

/// Adds the installation, if the running kernel has no GPU driver.
fn install_driver(facts: &Facts, gpu: &PciDevice, finding: Finding) -> Finding {
    let (installed, distro) = (&facts.installed, facts.distro());
    let kernel = facts.kernel().filter(|_| !installed.has_gpu_operator);
    let Some(kernel) = kernel.filter(|kernel| !kernel.has_gpu_driver) else {
        return finding;
    };
    if !installed.kernels.iter().any(|other| other.has_gpu_driver) {
        return finding.step(distro.install_gpu_driver(gpu.suits_the_open_driver()));
    }
    let finding = finding.because("the driver is installed only for another kernel");
    match installed.dkms_has_gpu_driver {
        Some(true) => finding
            .step(distro.install_headers(&kernel.release))
            .step(advice::build_providers(facts, &kernel.release)),
        _ => finding.note("Install the same driver's package for this kernel."),
    }
}

pub fn no_rdma_device(facts: &Facts) -> Option<Finding> {
    facts.rdma.as_ref().filter(|nics| nics.is_empty())?;
    let finding = Code::NoRdmaDevice
        .error("there is no RDMA device")
        .because("/sys/class/infiniband has none");
    let card = facts.devices().find(|device| device.is_nic);
    let has_a_card = card.map(|card| format!("{} is an RDMA NIC", card.address));
    let finding = finding.because_all(has_a_card);
    Some(match (card, facts.system.container) {
        (Some(_), Some(container)) => finding
            .steps(give_devices(container))
            .note("If the host has no RDMA device either, run `rs-peermem doctor` there."),
        (Some(card), None) => finding.steps(load_rdma_driver(facts, card)),
        (None, _) if facts.system.is_virtual => {
            finding.note("Use an instance type that has an RDMA NIC, or have one passed through.")
        }
        (None, _) => finding.note("Fit an InfiniBand or RoCE NIC, or load its RDMA driver."),
    })
}

/// For a card that has no RDMA device.
pub fn load_rdma_driver(facts: &Facts, card: &PciDevice) -> Vec<Step> {
    if facts.installed.has_network_operator {
        return vec![Step::note(
            "Read the log of this node's OFED driver pod, which the Network Operator runs.",
        )];
    }
    let address = quote(&card.address);
    let note = Step::note("If no RDMA device appears after this, `sudo dmesg` says why.");
    let load = card
        .rdma_module()
        .map(|module| format!("sudo modprobe -a {module} ib_uverbs"));
    let bind = match card.driver.as_deref() {
        None => Some(format!(
            "echo {address} | sudo tee /sys/bus/pci/drivers_probe"
        )),
        Some("vfio-pci") => Some(format!("sudo driverctl unset-override {address}")),
        Some(_) => None,
    };
    chain([note], chain(load, bind).map(Step::Run)).collect()
}

fn give_devices(container: Container) -> [Step; 1] {
    [Step::note(match container {
        Container::Docker => {
            "Start the container with: --device /dev/infiniband --ulimit memlock=-1"
        }
        Container::Kubernetes => {
            "Have the pod request a resource of the RDMA device plugin, and the capability \
             IPC_LOCK."
        }
        Container::Other => {
            "Bind /dev/infiniband into the container. For Enroot, set MELLANOX_VISIBLE_DEVICES=all."
        }
    })]
}

fn lacks_gpu_nodes(facts: &Facts) -> bool {
    let lacks_node = |gpu: &PciDevice| gpu.has_device_node == Some(false);
    !facts.is_jetson() && (facts.system.lacks_gpu_nodes || facts.own_gpus().any(lacks_node))
}

fn no_gpu_node(facts: &Facts) -> Option<Finding> {
    let fix = match facts.system.container.filter(|_| lacks_gpu_nodes(facts))? {
        Container::Docker => {
            "Start the container with `--gpus all`, or for Podman `--device nvidia.com/gpu=all`."
        }
        Container::Kubernetes => "Have the pod request nvidia.com/gpu.",
        Container::Other => "Give Apptainer `--nv`, or set NVIDIA_VISIBLE_DEVICES for Enroot.",
    };
    let finding = Code::NoDeviceNode
        .error("no program here can open a GPU")
        .because("this is a container, and it lacks /dev/nvidiactl or a /dev/nvidiaN");
    Some(finding.note(fix))
}

fn no_device_node(topology: &Topology<'_>) -> Option<Finding> {
    let nics = || topology.nics.iter().filter(|nic| nic.management.is_none());
    if nics().any(Nic::is_accessible) {
        return None;
    }
    let nic = nics().find(|nic| nic.lacks_node())?;
    let finding = Code::NoDeviceNode
        .error("no program here can open an RDMA device")
        .because(format!(
            "{} is in sysfs, and /dev/infiniband has no node for it",
            nic.rdma.name
        ));
    Some(match topology.facts.system.container {
        Some(container) => finding
            .because("this is a container")
            .steps(give_devices(container)),
        None => finding
            .note(
                "In a container or a sandbox, give it /dev/infiniband. On the host itself, reload \
                 the module:",
            )
            .run("sudo modprobe -r rdma_ucm ib_uverbs && sudo modprobe -a ib_uverbs rdma_ucm"),
    })
}
