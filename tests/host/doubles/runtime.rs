// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The runtime, on the standard library. Each test's thread has a user and a log of its own.

#[path = "../../../rust/runtime/errno.rs"]
mod errno;
#[path = "../../../rust/runtime/lock.rs"]
mod lock;
#[path = "../../../rust/runtime/name.rs"]
mod name;

pub(crate) use errno::Errno;
pub(crate) use lock::Lock;
pub(crate) use name::{Name, PciAddress};

use std::cell::{Cell, RefCell};
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;

thread_local! {
    pub static PID: Cell<i32> = const { Cell::new(42) };
    pub static MODULE_REFERENCES: Cell<u32> = const { Cell::new(0) };
    pub static USER: Cell<u32> = const { Cell::new(0) };
    pub static LOG: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    pub static OUT_OF_MEMORY: Cell<bool> = const { Cell::new(false) };
}

pub enum Level {
    Warning,
}

pub fn log(_level: Level, line: fmt::Arguments<'_>) {
    LOG.with_borrow_mut(|log| log.push(line.to_string()));
}

pub fn unix_time() -> i64 {
    1_000_000_000
}

pub struct Array<T>(Vec<T>);

impl<T> Array<T> {
    pub fn empty() -> Self {
        Self(Vec::new())
    }

    pub(crate) fn from_fn(len: usize, element: impl FnMut(usize) -> T) -> Result<Self, Errno> {
        match OUT_OF_MEMORY.get() {
            true => Err(Errno::ENOMEM),
            false => Ok(Self((0..len).map(element).collect())),
        }
    }
}

impl<T> Deref for Array<T> {
    type Target = Vec<T>;

    fn deref(&self) -> &Vec<T> {
        &self.0
    }
}

impl<T> DerefMut for Array<T> {
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.0
    }
}

/// The mutex is the standard library's or the model checker's.
pub struct Shared<T>(Rc<crate::Mutex<T>>);

impl<T> Shared<T> {
    pub(crate) fn new(value: T, _lock: Lock) -> Result<Self, Errno> {
        Ok(Self(Rc::new(crate::Mutex::new(value))))
    }

    pub fn lock(&self) -> impl DerefMut<Target = T> + '_ {
        self.0.lock().unwrap()
    }
}

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

pub struct ModuleRef(());

impl ModuleRef {
    pub fn get() -> Option<Self> {
        MODULE_REFERENCES.set(MODULE_REFERENCES.get() + 1);
        Some(Self(()))
    }
}

impl Drop for ModuleRef {
    fn drop(&mut self) {
        MODULE_REFERENCES.set(MODULE_REFERENCES.get() - 1);
    }
}

pub fn back_off() {}

#[derive(Clone, Copy, PartialEq)]
pub struct Uid(pub u32);

impl Uid {
    pub const ROOT: Self = Self(0);
}

#[derive(Clone, Copy)]
pub(crate) struct Process {
    pub pid: i32,
    pub uid: Uid,
    pub name: Name,
}

impl Process {
    pub fn is_current(&self) -> bool {
        self.pid == PID.get()
    }

    pub fn current() -> Self {
        Self {
            pid: PID.get(),
            uid: Uid(USER.get()),
            name: Name(*b"test\0 was longer"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Task(crate::thread::ThreadId);

impl Task {
    pub fn current() -> Self {
        Self(crate::thread::current().id())
    }
}

pub struct PciDevice;

impl PciDevice {
    pub(crate) fn max_segment_bytes(&self) -> u32 {
        u32::MAX
    }

    pub(crate) fn address(&self) -> PciAddress {
        PciAddress(0x3b00)
    }
}

pub trait Records {
    fn seek(&self, from: usize, reader: Uid) -> Option<usize>;
    fn show(&self, position: usize, reader: Uid, out: &mut dyn fmt::Write) -> fmt::Result;
}
