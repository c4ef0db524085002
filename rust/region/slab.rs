// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A growing table whose values keep their index, and come and go in constant time.

use crate::runtime::{Array, Errno};
use core::mem;

const SMALLEST: usize = 4;

enum Slot<T> {
    Used(T),
    Free { next: usize },
}

/// # Invariants
///
/// `free` starts a chain through all free slots, which ends at the index `slots.len()`.
pub(super) struct Slab<T> {
    slots: Array<Slot<T>>,
    free: usize,
    len: usize,
}

impl<T> Slab<T> {
    pub(super) fn new() -> Self {
        Self {
            slots: Array::empty(),
            free: 0,
            len: 0,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    /// Makes room, so that the next insertion cannot fail.
    pub(super) fn reserve(&mut self) -> Result<(), Errno> {
        match self.free < self.slots.len() {
            true => Ok(()),
            false => self.grow(),
        }
    }

    /// Returns the index. The value is made once there is room, so that it need not be moved.
    #[inline(always)]
    pub(super) fn insert(&mut self, make: impl FnOnce() -> T) -> Result<usize, Errno> {
        self.reserve()?;
        let index = self.free;
        let slot = self.slots.get_mut(index).ok_or(Errno::ENOMEM)?;
        if let Slot::Free { next } = *slot {
            self.free = next;
        }
        *slot = Slot::Used(make());
        self.len = self.len.wrapping_add(1);
        Ok(index)
    }

    /// Takes a value out. The last to go also gives back the memory that a crowd needed.
    pub(super) fn remove(&mut self, index: usize) -> Option<T> {
        self.get(index)?;
        let next = mem::replace(&mut self.free, index);
        let slot = mem::replace(self.slots.get_mut(index)?, Slot::Free { next });
        self.len = self.len.wrapping_sub(1);
        if self.len == 0 && self.slots.len() > SMALLEST {
            *self = Self::new();
        }
        match slot {
            Slot::Used(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    pub(super) fn get(&self, index: usize) -> Option<&T> {
        match self.slots.get(index)? {
            Slot::Used(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    pub(super) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        match self.slots.get_mut(index)? {
            Slot::Used(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    /// The values from index `first` on, each with its index.
    pub(super) fn iter_from(&self, first: usize) -> impl Iterator<Item = (usize, &T)> {
        (first..self.slots.len()).filter_map(|index| Some((index, self.get(index)?)))
    }

    #[cold]
    fn grow(&mut self) -> Result<(), Errno> {
        let old = &mut self.slots;
        let len = old.len().saturating_mul(2).max(SMALLEST);
        self.slots = Array::from_fn(len, |index| {
            let free = Slot::Free {
                next: index.saturating_add(1),
            };
            match old.get_mut(index) {
                Some(slot) => mem::replace(slot, free),
                None => free,
            }
        })?;
        Ok(())
    }
}
