// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A growing table whose values keep their index, and come and go in constant time.

use super::chosen::Array;
use super::errno::Errno;
use core::mem;

const SMALLEST: usize = 4;

enum Slot<T> {
    Used(T),
    Free { next: usize },
}

/// # Invariants
///
/// `free` starts a chain through all free slots, which ends at the index `slots.len()`.
pub(crate) struct SlotTable<T> {
    slots: Array<Slot<T>>,
    free: usize,
    len: usize,
}

impl<T> SlotTable<T> {
    pub(crate) fn new() -> Self {
        Self {
            slots: Array::empty(),
            free: 0,
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Returns the index.
    pub(crate) fn insert(&mut self, value: T) -> Result<usize, Errno> {
        if self.free == self.slots.len() {
            self.grow()?;
        }
        let index = self.free;
        let slot = self.slots.get_mut(index).ok_or(Errno::ENOMEM)?;
        if let Slot::Free { next } = *slot {
            self.free = next;
        }
        *slot = Slot::Used(value);
        self.len = self.len.wrapping_add(1);
        Ok(index)
    }

    /// Takes a value out. Removing the last one also frees a table that has grown.
    pub(crate) fn remove(&mut self, index: usize) -> Option<T> {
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

    pub(crate) fn get(&self, index: usize) -> Option<&T> {
        match self.slots.get(index)? {
            Slot::Used(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    pub(crate) fn get_mut(&mut self, index: usize) -> Option<&mut T> {
        match self.slots.get_mut(index)? {
            Slot::Used(value) => Some(value),
            Slot::Free { .. } => None,
        }
    }

    /// The values from index `first` on, each with its index.
    pub(crate) fn iter_from(&self, first: usize) -> impl Iterator<Item = (usize, &T)> {
        (first..self.slots.len()).filter_map(|index| Some((index, self.get(index)?)))
    }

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
