// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The module's locks, and their order.

/// A class of locks, to lockdep.
///
/// With the peer-memory backend the order is, outermost first:
///
/// 1. the core's `peer_memory_mutex`, held across `acquire`
/// 2. the core's `mapping_lock` of an MR that is *not* mapped
/// 3. `PutLock`, which is in `gpu`
/// 4. the GPU driver's RM lock, held across the free callback
/// 5. `Invalidation`
/// 6. the core's `mapping_lock` of an MR that *is* mapped
/// 7. `Pin`
/// 8. `CallbackTable`, `SharedTables` and `Stats`, each alone
///
/// `mapping_lock` is at both 2 and 6. That cannot deadlock: the free callback waits for it only if
/// the pin is mapped, and its owner waits for 3 or 4 only if the pin is neither mapped nor revoked.
/// Both decide under `Pin`. `release` takes `Invalidation`, and the core does not hold
/// `mapping_lock` there.
///
/// With the dma-buf backend the order is `handler_lock` (in `dma_buf.c`), `PutLock`, the RM lock,
/// `Export`, and then `SharedTables` or `Stats`. Only `Stats` is taken under a dma-buf's
/// reservation lock.
///
/// A cgroup can make its tasks' allocations wait. So nothing that is charged is allocated under a
/// lock that the free callback takes, or under `PutLock`. `acquire` cannot avoid a few small
/// allocations under `peer_memory_mutex`.
#[derive(Clone, Copy)]
#[allow(dead_code)] // Each backend uses only its own.
pub(crate) enum LockClass {
    Invalidation,
    Pin,
    CallbackTable,
    Export,
    SharedTables,
    Stats,
}
