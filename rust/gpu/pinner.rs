// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Makes every pin.

use super::page_table::{PageTable, PhysicalPage};
use super::persistent::{PersistentPin, Tables};
use super::pieces;
use super::range::PageRange;
use super::sharing::SharedTables;
use crate::runtime::{Arc, Errno};
use crate::stats::{Cause, Failure, PinKind, Recorder};
#[cfg(rs_backend = "peer_memory")]
use {
    super::bar1::Bar1,
    super::callback::{CallbackPin, CallbackTable},
    super::driver_mapping::DriverMapping,
    super::own_mapping::{map_for_device, OwnMapping},
    super::page_table::get_raw_table,
    super::table_checks::driver_checks_chipset,
    crate::runtime::{peer_route::common_bridge, PciDevice},
};

/// Pins memory of the current process. A build with callback pins has at most one.
pub(crate) struct Pinner {
    shared: SharedTables,
    #[cfg(rs_backend = "peer_memory")]
    callbacks: Arc<CallbackTable>,
}

impl Pinner {
    /// Fails with `EBUSY` if there may be only one, and there is one already.
    pub(crate) fn new() -> Result<Self, Errno> {
        Ok(Self {
            shared: SharedTables::new()?,
            #[cfg(rs_backend = "peer_memory")]
            callbacks: Arc::new(CallbackTable::new()?)?,
        })
    }

    /// Of one piece. Shares the page table of a live pin, if the process has one of that very
    /// memory.
    pub(crate) fn pin_persistent(
        &self,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<PersistentPin, Failure> {
        let table = match self.share(pages, recorder) {
            Some(table) => table,
            None => {
                self.probe_prefixes(PinKind::Persistent, pages, recorder)?;
                PageTable::get_counted(pages, recorder)?
            }
        };
        let _offer = self.shared.offer(pages, &table);
        Ok(PersistentPin(Tables::One { _offer, table }))
    }

    pub(crate) fn pin_pieces(
        &self,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<PersistentPin, Failure> {
        // Jetson's driver gives no physical addresses, from which pieces are mapped.
        if cfg!(rs_tegra) {
            return Err(Cause::SpansAllocations.into());
        }
        let pieces = Arc::new(pieces::pin(pages, recorder)?).map_err(|_| Cause::NoMemory)?;
        Ok(PersistentPin(Tables::Pieces(pages, pieces)))
    }

    /// Whether the driver would make such a pin. It makes one, which is put at once. That one is
    /// persistent if it can be, because the put of a callback pin waits for every get.
    #[inline(never)] // to keep the pin out of the caller's stack frame
    pub(crate) fn probe(
        &self,
        kind: PinKind,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<(), Failure> {
        let result = PageTable::get(pages, recorder).map(drop);
        match (kind, result.map_err(|failure| failure.cause)) {
            #[cfg(rs_backend = "peer_memory")]
            (PinKind::Callback, Err(Cause::PinUnsupported)) => {
                self.get_with_callback(pages, recorder).map(drop)
            }
            _ => result,
        }
    }

    /// Refuses a wild range before the driver allocates for all of it.
    fn probe_prefixes(
        &self,
        kind: PinKind,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<(), Failure> {
        pages
            .prefixes()
            .try_for_each(|prefix| self.probe(kind, prefix, recorder))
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
        PageTable::get(page, recorder).ok()?.page_at(page.start())
    }
}

#[cfg(rs_backend = "peer_memory")]
impl Pinner {
    pub(crate) fn pin_with_callback(
        &self,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<CallbackPin, Failure> {
        self.probe_prefixes(PinKind::Callback, pages, recorder)?;
        self.get_with_callback(pages, recorder)
    }

    /// Maps the pin without `nvidia_p2p_dma_map_pages`. That function goes on using a table that is
    /// freed during the call, and a free callback that waited for it would deadlock on the RM lock.
    ///
    /// The pin may be revoked meanwhile, so the addresses are of use only once
    /// [`CallbackPin::hand_to_nic`] has taken the result.
    pub(crate) fn map_callback_pin(
        &self,
        pin: &CallbackPin,
        device: &PciDevice,
        recorder: &Recorder,
    ) -> Result<OwnMapping, Failure> {
        let mut addresses = pin.physical_addresses()?;
        let bar1 = addresses.first().and_then(|first| Bar1::containing(*first));
        let crosses_root_complex = |bar1: &Bar1| common_bridge(device, &bar1.gpu).is_none();
        if driver_checks_chipset() && bar1.as_ref().is_some_and(crosses_root_complex) {
            self.check_chipset(pin.pages(), device, recorder)?;
        }
        let _runs = map_for_device(&mut addresses, bar1.as_ref(), device)?;
        Ok(OwnMapping { addresses, _runs })
    }

    /// Has the driver map a persistent pin of one page, since only its map knows the chipsets whose
    /// root complexes cannot carry peer-to-peer traffic.
    #[inline(never)] // to keep the pin out of the caller's stack frame
    fn check_chipset(
        &self,
        pages: PageRange,
        device: &PciDevice,
        recorder: &Recorder,
    ) -> Result<(), Failure> {
        let [first, _] = pages.first_and_last_page();
        match PageTable::get_counted(first, recorder) {
            Ok(table) => DriverMapping::new(&table, device.clone()).map(drop),
            Err(failure) => match failure.cause {
                // The driver cannot be asked about a GPU that has no persistent pins.
                Cause::PinUnsupported => Ok(()),
                Cause::SpansAllocations => Err(Cause::Revoked.into()),
                _ => Err(failure),
            },
        }
    }

    fn get_with_callback(
        &self,
        pages: PageRange,
        recorder: &Recorder,
    ) -> Result<CallbackPin, Failure> {
        let pin = CallbackPin::arm(&self.callbacks, pages, recorder)?;
        let table = get_raw_table(pages, Some(pin.token())).inspect_err(|failure| {
            if failure.cause == Cause::Revoked {
                recorder.charge_leaked_table(pages.len());
            }
        })?;
        // SAFETY: The table is of `pages`, from the only get with this pin's token.
        unsafe { pin.adopt(table) }?;
        Ok(pin)
    }
}
