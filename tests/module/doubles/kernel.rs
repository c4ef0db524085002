// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The kernel. Its mutexes are the standard library's, or the model checker's.

use crate::bindings::{rs_pid_namespace, rs_process};
use crate::runtime::{LockClass, Segment};
use crate::sync::{Mutex, MutexGuard, RwLock};
use crate::thread::{self, ThreadId};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::ffi::{c_char, c_void, CStr};
use std::ptr;

pub const HOST_NAMESPACE: rs_pid_namespace = rs_pid_namespace {
    init_start_time: 0,
    inode: 0,
};

struct Block {
    bytes: usize,
    is_charged: bool,
    free: Box<dyn FnOnce()>,
}

thread_local! {
    pub static PID: Cell<i32> = const { Cell::new(42) };
    pub static USER: Cell<u32> = const { Cell::new(0) };
    pub static NAMESPACE_OWNER: Cell<u32> = const { Cell::new(0) };
    pub static TIME: Cell<i64> = const { Cell::new(1_000_000_000) };
    pub static COMM: Cell<[u8; 16]> = const { Cell::new(*b"test\0 was longer") };
    pub static PID_NAMESPACE: Cell<rs_pid_namespace> = const { Cell::new(HOST_NAMESPACE) };
    pub static CONTAINER: Cell<u32> = const { Cell::new(0) };
    pub static CONTAINER_START_TIME: Cell<u64> = const { Cell::new(0) };
    pub static MODULE_REFERENCES: Cell<u32> = const { Cell::new(0) };
    pub static DEVICE_REFERENCES: Cell<u32> = const { Cell::new(0) };
    pub static LOG: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    pub static ALLOCATIONS_LEFT: Cell<u64> = const { Cell::new(u64::MAX) };
    pub static NO_SCATTERLIST: Cell<bool> = const { Cell::new(false) };
    /// The task is killed once it has looked this many times.
    pub static KILLED_AFTER: Cell<u32> = const { Cell::new(u32::MAX) };
    static HOLDS_STATS: Cell<bool> = const { Cell::new(false) };
    static BLOCKS: RefCell<BTreeMap<*mut c_void, Block>> = const { RefCell::new(BTreeMap::new()) };
    /// Each run of the model has a new one.
    pub static PUT_LOCK: RefCell<Box<RwLock<()>>> = RefCell::default();
    static PUT_GUARDS: RefCell<Vec<Box<dyn Any>>> = const { RefCell::new(Vec::new()) };
    /// A thread's pid is its place here. Each run of the model has new threads.
    pub static THREADS: RefCell<Vec<ThreadId>> = const { RefCell::new(Vec::new()) };
}

pub fn live_blocks() -> usize {
    BLOCKS.with_borrow(BTreeMap::len)
}

/// The live bytes that are charged to a cgroup, or those that are not.
pub fn bytes(is_charged: bool) -> usize {
    let size = |block: &Block| block.bytes * usize::from(block.is_charged == is_charged);
    BLOCKS.with_borrow(|blocks| blocks.values().map(size).sum())
}

fn allocate<T: ?Sized + 'static>(value: Box<T>, is_charged: bool) -> *mut c_void {
    if ALLOCATIONS_LEFT.replace(ALLOCATIONS_LEFT.get().saturating_sub(1)) == 0 {
        return ptr::null_mut();
    }
    let bytes = size_of_val(&*value);
    let raw = Box::into_raw(value);
    let free = move || drop(unsafe { Box::from_raw(raw) });
    BLOCKS.with_borrow_mut(|blocks| {
        blocks.insert(
            raw.cast(),
            Block {
                bytes,
                is_charged,
                free: Box::new(free),
            },
        )
    });
    raw.cast()
}

#[no_mangle]
extern "C" fn rs_kvmalloc_array(count: usize, size: usize, is_charged: bool) -> *mut c_void {
    allocate(
        Box::<[u64]>::new_uninit_slice((count * size).div_ceil(8)),
        is_charged,
    )
}

#[no_mangle]
extern "C" fn rs_kvfree(block: *mut c_void) {
    let block = BLOCKS.with_borrow_mut(|blocks| blocks.remove(&block));
    let Block { free, .. } = block.expect("a free of what is not allocated");
    free();
}

/// No lock is ever taken under `Stats`, which [`lock`] checks. So no task can be stopped while it
/// holds that one, and the model checker need not try each order of the counters' updates.
struct KernelMutex {
    guard: Cell<Option<MutexGuard<'static, ()>>>,
    /// `None` for `Stats`.
    mutex: Option<Mutex<()>>,
}

pub fn lock(mutex: &Mutex<()>) -> MutexGuard<'_, ()> {
    assert!(!HOLDS_STATS.get(), "a lock was taken under Stats");
    mutex.lock().unwrap()
}

#[no_mangle]
extern "C" fn rs_mutex_new(class: u8) -> *mut c_void {
    let mutex = KernelMutex {
        guard: Cell::new(None),
        mutex: (class != LockClass::Stats as u8).then(Mutex::default),
    };
    allocate(Box::new(mutex), true)
}

#[no_mangle]
extern "C" fn rs_mutex_lock(this: &'static KernelMutex) {
    match &this.mutex {
        Some(mutex) => this.guard.set(Some(lock(mutex))),
        None => assert!(!HOLDS_STATS.replace(true), "Stats was taken twice"),
    }
}

#[no_mangle]
extern "C" fn rs_mutex_unlock(this: &'static KernelMutex) {
    let was_held = match this.mutex {
        Some(_) => this.guard.take().is_some(),
        None => HOLDS_STATS.replace(false),
    };
    assert!(was_held, "an unlock of a free mutex");
}

#[no_mangle]
extern "C" fn rs_put_lock(is_put: bool) {
    assert!(!HOLDS_STATS.get(), "a lock was taken under Stats");
    let lock: &'static _ = unsafe { &*PUT_LOCK.with_borrow(|lock| ptr::from_ref(&**lock)) };
    let guard: Box<dyn Any> = match is_put {
        true => Box::new(lock.write().unwrap()),
        false => Box::new(lock.read().unwrap()),
    };
    PUT_GUARDS.with_borrow_mut(|guards| guards.push(guard));
}

/// One reader's guard is as good as another's.
#[no_mangle]
extern "C" fn rs_put_unlock(_is_put: bool) {
    let guard = PUT_GUARDS.with_borrow_mut(Vec::pop);
    drop(guard.expect("an unlock of a free lock"));
}

#[no_mangle]
extern "C" fn rs_sg_alloc(count: u32) -> *mut c_void {
    match NO_SCATTERLIST.get() {
        true => ptr::null_mut(),
        false => allocate(
            vec![Segment::default(); count as usize].into_boxed_slice(),
            true,
        ),
    }
}

#[no_mangle]
extern "C" fn rs_sg_free(first: *mut c_void, _count: u32) {
    rs_kvfree(first);
}

#[no_mangle]
unsafe extern "C" fn rs_sg_set_dma(entry: *mut c_void, address: u64, len: u32) -> *mut c_void {
    entry.cast::<Segment>().write(Segment { address, len });
    entry.cast::<Segment>().add(1).cast()
}

#[no_mangle]
extern "C" fn rs_try_module_get() -> bool {
    MODULE_REFERENCES.set(MODULE_REFERENCES.get() + 1);
    true
}

#[no_mangle]
extern "C" fn rs_module_put() {
    MODULE_REFERENCES.set(MODULE_REFERENCES.get() - 1);
}

#[no_mangle]
unsafe extern "C" fn rs_current_process(process: *mut rs_process) {
    process.write(rs_process {
        pid_namespace: PID_NAMESPACE.get(),
        outermost_pid_namespace: rs_pid_namespace {
            init_start_time: CONTAINER_START_TIME.get(),
            inode: CONTAINER.get(),
        },
        tgid: PID.get(),
        euid: USER.get(),
        namespace_owner: NAMESPACE_OWNER.get(),
        comm: COMM.get(),
    });
}

#[no_mangle]
extern "C" fn rs_current_tgid() -> i32 {
    PID.get()
}

#[no_mangle]
extern "C" fn rs_current_pid() -> i32 {
    let current = thread::current().id();
    THREADS.with_borrow_mut(|threads| {
        threads
            .iter()
            .position(|thread| *thread == current)
            .unwrap_or_else(|| {
                threads.push(current);
                threads.len() - 1
            })
    }) as i32
        + 1
}

#[no_mangle]
extern "C" fn rs_current_is_exiting() -> bool {
    false
}

#[no_mangle]
extern "C" fn rs_current_is_killed() -> bool {
    KILLED_AFTER.replace(KILLED_AFTER.get().saturating_sub(1)) == 0
}

#[no_mangle]
extern "C" fn rs_msleep(_milliseconds: u32) {}

#[no_mangle]
extern "C" fn rs_unix_time() -> i64 {
    TIME.get()
}

#[no_mangle]
extern "C" fn rs_random() -> u64 {
    4
}

#[no_mangle]
extern "C" fn rs_siphash(value: u64, _key: *const u64) -> u64 {
    !value
}

#[no_mangle]
unsafe extern "C" fn rs_pr_warn(line: *const c_char) {
    let line = CStr::from_ptr(line).to_str().unwrap();
    LOG.with_borrow_mut(|log| log.push(line.into()));
}

#[no_mangle]
unsafe extern "C" fn rs_pr_err(line: *const c_char) {
    rs_pr_warn(line);
}

#[no_mangle]
unsafe extern "C" fn rs_pr_info(line: *const c_char) {
    rs_pr_warn(line);
}
