// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The module's locks, and their order.

/// Outermost first, with the locks of others in their places:
///
/// 1. the peer-memory core's list of clients, held across `acquire`
/// 2. the core's lock on a region, while that region is *not* mapped
/// 3. [`Lock::Turn`]
/// 4. the GPU driver's lock, held across the free callback
/// 5. [`Lock::Revocation`]
/// 6. the core's lock on a region, while that region *is* mapped
/// 7. [`Lock::Life`], which only the region of a callback pin has
/// 8. [`Lock::Fallback`], [`Lock::Watchlist`], [`Lock::Ledger`] and [`Lock::ProcDir`], each alone
///
/// One lock stands at both 2 and 6. That is safe because the free callback asks for it only if the
/// region is mapped, and its holder goes on to 3 or 4 only if the region is neither mapped nor
/// revoked. Both look under [`Lock::Life`]. The holder comes to 5 only by dropping a region, in
/// `acquire` or `release`, and the core holds that lock across neither.
///
/// The dma-buf backend has no core and no callback. Its order is [`Lock::Export`], then 4 and 8.
/// It takes only [`Lock::Ledger`] under a dma-buf's reservation lock.
///
/// Each of these is a class of its own to lockdep.
#[derive(Clone, Copy)]
pub(crate) enum Lock {
    #[allow(dead_code)] // in a build with the other backend
    Export,
    Fallback,
    Turn,
    Revocation,
    Life,
    Watchlist,
    Ledger,
    ProcDir,
}
