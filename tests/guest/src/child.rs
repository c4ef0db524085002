// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The parts that other processes play in a scenario.

use crate::cuda::GpuBuffer;
use crate::dma_buf::{self, Import};
use crate::placed::{Gpu, Region, SIZE};
use crate::scenarios::limits::fail_in_a_container;
use crate::sim::{self, MIB, PAGE};
use crate::verbs::Nic;
use crate::{bytes, module};
use std::os::fd::AsFd;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;
use std::{env, process, thread};

/// This program again, to play `role`.
pub fn in_role(role: &str) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["child", role]);
    command
}

/// A process that runs until it is killed, which dropping this does.
pub struct Victim(Child);

impl Victim {
    pub fn start(role: &str) -> Self {
        Self(in_role(role).spawn().unwrap())
    }

    /// Sends the signal, and does not wait.
    pub fn kill(&mut self) {
        self.0.kill().unwrap();
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        self.kill();
        let status = self.0.wait().unwrap();
        assert!(
            status.code().is_none() || thread::panicking(),
            "the child ended by itself: {status}"
        );
    }
}

pub fn play(role: &str) {
    match role {
        // The order of opening decides the order in which the two drivers see the process die.
        "gpu-first" => send(GpuBuffer::new(2 * MIB), Nic::open()),
        "nic-first" => {
            let nic = Nic::open();
            send(GpuBuffer::new(2 * MIB), nic);
        }
        "pin" => drop(module::pin(&GpuBuffer::new(2 * MIB))),
        "tenant" => count_records(),
        "tenant-without-capabilities" => {
            crate::process::drop_capabilities();
            count_records();
        }
        "fail-once" => fail(1),
        "fail-often" => fail(40),
        "fail-in-nested-namespaces" => (0..33).for_each(|_| fail_in_a_container("fail-once")),
        "import" => import_standard_output(),
        "export" => export_what_is_asked(),
        "fork" => {
            let (nic, gpu) = (Nic::open(), GpuBuffer::new(2 * MIB));
            fork_and_exit(nic.register(gpu.address, gpu.size).unwrap());
        }
        "export-and-fork" => {
            let gpu = GpuBuffer::new(2 * MIB);
            fork_and_exit(dma_buf::export(gpu.address, gpu.size).unwrap());
        }
        "tegra" => crate::scenarios::tegra::register_and_exit(),
        "share-and-fork" => crate::scenarios::sharing::register_and_fork(),
        "share-and-check" => crate::scenarios::sharing::register_and_check(),
        "pieces" => crate::scenarios::pieces::register_many(),
        "churn-shared" => churn_stamped(&Gpu::new(), SIZE, Gpu::reallocate),
        "churn-pieces" => churn_pieces(),
        "churn" => churn(|address, len| sim::offer(address, len).err()),
        "churn-dma-bufs" => churn(|address, len| {
            let buffer = dma_buf::export(address / 4096 * 4096, len.next_multiple_of(4096));
            buffer.and_then(|buffer| Import::new(&buffer)).err()
        }),
        _ => panic!("no such role"),
    }
}

fn send(gpu: GpuBuffer, nic: Nic) {
    let (mr, payload) = (
        nic.register(gpu.address, gpu.size).unwrap(),
        bytes::noise(MIB),
    );
    loop {
        nic.write(&mr, gpu.address, &payload);
    }
}

/// Makes a region and a failure, and prints how many of each it can see.
fn count_records() {
    let gpu = GpuBuffer::new(2 * MIB);
    let _region = sim::offer(gpu.address, PAGE).unwrap();
    sim::offer(gpu.address, 0).unwrap_err();
    println!("{} {}", module::regions().len(), module::failures().len());
}

fn fail(times: u32) {
    let _gpu = Gpu::new();
    (0..times).for_each(|_| _ = Region::new(0).unwrap_err());
}

/// Waits for standard input to end first.
fn import_standard_output() {
    std::io::read_to_string(std::io::stdin()).unwrap();
    let buffer = std::io::stdout().as_fd().try_clone_to_owned().unwrap();
    Import::new(&buffer.into()).unwrap().write(0, b"heir");
}

/// Exits with the errno.
fn export_what_is_asked() {
    let address = env::var("ADDRESS").unwrap().parse().unwrap();
    process::exit(dma_buf::export(address, PAGE).err().unwrap_or(0));
}

/// Leaves a live region to a child, which lasts until standard input ends.
pub fn fork_and_exit<T>(_region: T) {
    // SAFETY: This process has one thread.
    if unsafe { libc::fork() } == 0 {
        std::io::read_to_string(std::io::stdin()).unwrap();
    }
    process::exit(0);
}

/// One thread registers and deregisters, while the other keeps freeing the memory under it.
fn churn(without_a_nic: fn(u64, u64) -> Option<i32>) {
    static ADDRESS: AtomicU64 = AtomicU64::new(0);
    static REGISTERED: AtomicU64 = AtomicU64::new(0);
    let mut gpu = GpuBuffer::new(2 * MIB);
    ADDRESS.store(gpu.address, Ordering::Relaxed);
    thread::spawn(move || {
        let nic = Nic::open();
        for cycle in 0u64.. {
            let (address, len) = (
                ADDRESS.load(Ordering::Relaxed) + cycle % 4099,
                1 + cycle % 3 * PAGE / 2,
            );
            // Most leave the NIC out, which is several times faster under emulation.
            let errno = match cycle % 32 {
                0 => nic.register(address, len).err(),
                _ => without_a_nic(address, len),
            };
            if ![None, Some(libc::EFAULT), Some(sim::DECLINED)].contains(&errno) {
                eprintln!("a registration failed with errno {errno:?}");
                process::exit(1);
            }
            REGISTERED.fetch_add(errno.is_none().into(), Ordering::Relaxed);
        }
    });
    for pause in (5..60).step_by(7).cycle() {
        // Frees paced by the clock alone would leave a slow host almost no successes.
        let before = REGISTERED.load(Ordering::Relaxed);
        while REGISTERED.load(Ordering::Relaxed) == before {
            thread::sleep(Duration::from_millis(pause));
        }
        let doomed = std::mem::replace(&mut gpu, GpuBuffer::new(2 * MIB));
        drop(doomed);
        ADDRESS.store(gpu.address, Ordering::Relaxed);
    }
}

/// The buffer has four pieces, and the third is the one that is replaced.
fn churn_pieces() {
    const PIECE: u64 = 2 * MIB;
    let gpu = Gpu::in_pieces(4, PIECE);
    churn_stamped(&gpu, 4 * PIECE, |gpu| {
        gpu.free(2 * PIECE);
        gpu.allocate(2 * PIECE, PIECE);
    });
}

/// Two threads register one buffer, while a third keeps replacing the memory in its middle. Each
/// new memory is stamped with its number, and a region must show the stamp that was current when it
/// was made, for as long as it lives.
fn churn_stamped(gpu: &Gpu, size: u64, replace: fn(&Gpu)) {
    /// Odd while the memory is being replaced.
    static STAMP: AtomicU64 = AtomicU64::new(1);
    static CHECKED: AtomicU64 = AtomicU64::new(0);
    let check = move |region: &Result<Region, i32>, stamp: u64| {
        let found = region.as_ref().map(|region| region.read(size / 2, 8));
        if found != Ok(stamp.to_le_bytes().to_vec()) {
            eprintln!("a region of memory {stamp} gave {found:?}");
            process::exit(1);
        }
    };
    let register = move || {
        let mut previous = None;
        loop {
            let before = STAMP.load(Ordering::SeqCst);
            let region = Region::new(size);
            let stamp =
                (before % 2 == 0 && before == STAMP.load(Ordering::SeqCst)).then_some(before);
            if let Some(stamp) = stamp {
                check(&region, stamp);
                CHECKED.fetch_add(1, Ordering::Relaxed);
            }
            if let Some((region, Some(stamp))) = previous.replace((region, stamp)) {
                check(&region, stamp);
            }
        }
    };
    let _threads = [thread::spawn(register), thread::spawn(register)];
    for stamp in (2u64..).step_by(2) {
        gpu.write(size / 2, &stamp.to_le_bytes());
        STAMP.store(stamp, Ordering::SeqCst);
        let enough = CHECKED.load(Ordering::Relaxed) + 1 + stamp % 7;
        while CHECKED.load(Ordering::Relaxed) < enough {
            thread::sleep(Duration::from_millis(5));
        }
        STAMP.store(stamp + 1, Ordering::SeqCst);
        replace(gpu);
    }
}
