// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Makes every pin.

#[cfg(rs_backend = "peer_memory")]
use super::callback::{CallbackPin, CallbackTable};
use super::nv_p2p::RawTable;
use super::page_table::{PageTable, PhysicalPage};
use super::persistent::PersistentPin;
use super::range::PageRange;
use super::sharing::SharedTables;
use crate::runtime::{Arc, Errno, LockClass, Mutex};
use crate::stats::{Cause, Failure, PinKind, Recorder};

/// Pins memory of the current process. A build with callback pins has at most one.
pub(crate) struct Pinner {
    /// Held across each of this module's gets, and each of its puts of a callback pin.
    ///
    /// RM finds a pin by the address of its page table. If a put loses the race with the free
    /// callback, and a new pin's table gets the same address first, the put ends the new pin, even
    /// a persistent one. The lock does not cover the pins of the GPU driver's other clients.
    put_lock: Arc<Mutex<()>>,
    shared: SharedTables,
    #[cfg(rs_backend = "peer_memory")]
    callbacks: Arc<CallbackTable>,
}

impl Pinner {
    /// Fails with `EBUSY` if there may be only one, and there is one already.
    pub(crate) fn new() -> Result<Self, Errno> {
        let put_lock = Arc::new(Mutex::new((), LockClass::Put)?)?;
        Ok(Self {
            shared: SharedTables::new()?,
            #[cfg(rs_backend = "peer_memory")]
            callbacks: Arc::new(CallbackTable::new(put_lock.clone())?)?,
            put_lock,
        })
    }

    /// Shares the page table of a live pin, if the process has one of that very memory.
    pub(crate) fn pin_persistent(
        &self,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<PersistentPin, Failure> {
        let table = match self.share(pages, recorder) {
            Some(table) => table,
            None => Arc::new(self.get_table(pages, recorder)?).map_err(|_| Cause::NoMemory)?,
        };
        let offer = self.shared.offer(pages, &table);
        Ok(PersistentPin::new(table, offer))
    }

    #[cfg(rs_backend = "peer_memory")]
    pub(crate) fn pin_with_callback(
        &self,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<CallbackPin, Failure> {
        let pin = CallbackPin::arm(&self.callbacks, recorder)?;
        let table = self.get(pages, Some(pin.token()))?;
        // SAFETY: The table is from the only get with this pin's token.
        unsafe { pin.adopt(table) }?;
        Ok(pin)
    }

    /// Whether the driver would make such a pin. It makes one, which is put at once.
    #[inline(never)] // to keep the pin out of the caller's stack frame
    pub(crate) fn probe(
        &self,
        kind: PinKind,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<(), Failure> {
        match kind {
            #[cfg(rs_backend = "peer_memory")]
            PinKind::Callback => self.pin_with_callback(pages, recorder).map(drop),
            _ => self.get_table(pages, recorder).map(drop),
        }
    }

    #[inline(never)] // to keep the caller's stack frame small
    fn share(&self, pages: PageRange, recorder: &Recorder) -> Option<Arc<PageTable>> {
        let candidate = self.shared.find(pages)?;
        let [first, last] = pages.first_and_last_page();
        let ends = [self.locate(first, recorder)?, self.locate(last, recorder)?];
        let table = candidate.verify(ends)?;
        recorder.count_shared();
        Some(table)
    }

    /// Asks the driver where the process's `page` lies now.
    #[inline(never)] // to keep the pin out of the caller's stack frame
    fn locate(&self, page: PageRange, recorder: &Recorder) -> Option<PhysicalPage> {
        self.get_table(page, recorder).ok()?.page_at(page.start())
    }

    fn get_table(&self, pages: PageRange, recorder: &Recorder) -> Result<PageTable, Failure> {
        let raw = self.get(pages, None)?;
        // SAFETY: The get had no token, so this is a persistent pin, and nothing else has it.
        unsafe { PageTable::new(raw, pages, recorder) }
    }

    /// The driver gives `EINVAL` both for a range that leaves its allocation and for memory that is
    /// not its own. `region` tells the two apart.
    fn get(&self, pages: PageRange, token: Option<u64>) -> Result<RawTable, Failure> {
        let _put_lock = self.put_lock.lock();
        // SAFETY: The range is a `PageRange`. Each of this module's puts of a callback pin holds
        // the `put_lock` of the only `Pinner`.
        let table = unsafe { RawTable::get(pages.start(), pages.len(), token) };
        table.map_err(|errno| match errno {
            Errno::EINVAL => Cause::SpansAllocations.into(),
            Errno::ENOMEM => Cause::Bar1Full.into(),
            Errno::EOPNOTSUPP => Cause::PinUnsupported.into(),
            other => Failure::of_driver(other),
        })
    }
}
