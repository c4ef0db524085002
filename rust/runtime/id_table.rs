// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A table that gives each value an id of its own, and whose size follows the number of values.

use super::chosen::Array;
use super::errno::Errno;

const SMALLEST: usize = 4;

struct Slot<T> {
    id: u64,
    value: Option<T>,
}

/// Ids rise from 1, and are never used again.
///
/// One table may hold the values of many users, so its array is charged to no cgroup. It has at
/// most four slots for each value.
///
/// # Invariants
///
/// The first `end` slots are in the order of their ids, and `len` of them have a value. The others
/// have none.
pub(crate) struct IdTable<T> {
    slots: Array<Slot<T>>,
    end: usize,
    len: usize,
    last_id: u64,
}

impl<T> IdTable<T> {
    pub(crate) fn new() -> Self {
        Self {
            slots: Array::empty(),
            end: 0,
            len: 0,
            last_id: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// Returns the value's id.
    pub(crate) fn insert(&mut self, value: T) -> Result<u64, Errno> {
        if self.end == self.slots.len() {
            self.repack()?;
        }
        let id = self.last_id.checked_add(1).ok_or(Errno::ENOMEM)?;
        let value = Some(value);
        *self.slots.get_mut(self.end).ok_or(Errno::ENOMEM)? = Slot { id, value };
        self.last_id = id;
        self.end = self.end.wrapping_add(1);
        self.len = self.len.wrapping_add(1);
        Ok(id)
    }

    pub(crate) fn remove(&mut self, id: u64) -> Option<T> {
        let value = self.slot_mut(id)?.value.take()?;
        self.len = self.len.wrapping_sub(1);
        while let [.., Slot { value: None, .. }] = self.in_use() {
            self.end = self.end.wrapping_sub(1);
        }
        if self.slots.len() > SMALLEST && self.len < self.slots.len() / 4 {
            // Without memory the table stays as it is, and the next removal tries again.
            _ = self.repack();
        }
        Some(value)
    }

    pub(crate) fn get_mut(&mut self, id: u64) -> Option<&mut T> {
        self.slot_mut(id)?.value.as_mut()
    }

    /// The values whose ids are `first` or higher, oldest first, each with its id.
    pub(crate) fn iter_from(&self, first: u64) -> impl DoubleEndedIterator<Item = (u64, &T)> {
        let slots = self.in_use().get(self.index_of(first)..);
        let slots = slots.unwrap_or_default().iter();
        slots.filter_map(|slot| Some((slot.id, slot.value.as_ref()?)))
    }

    fn in_use(&self) -> &[Slot<T>] {
        self.slots.get(..self.end).unwrap_or_default()
    }

    /// The index of the first slot whose id is `id` or higher. `partition_point` has a path to a
    /// panic.
    fn index_of(&self, id: u64) -> usize {
        let (mut low, mut high) = (0, self.end);
        while low < high {
            let middle = low.wrapping_add(high) / 2;
            match self.slots.get(middle).is_some_and(|slot| slot.id < id) {
                true => low = middle.wrapping_add(1),
                false => high = middle,
            }
        }
        low
    }

    fn slot_mut(&mut self, id: u64) -> Option<&mut Slot<T>> {
        let index = self.index_of(id);
        self.slots.get_mut(index).filter(|slot| slot.id == id)
    }

    /// Moves the values to the start of an array that has room for as many again.
    fn repack(&mut self) -> Result<(), Errno> {
        let capacity = self.len.saturating_mul(2).max(SMALLEST);
        let mut filled = self.slots.iter_mut().filter(|slot| slot.value.is_some());
        self.slots = Array::uncharged(capacity, |_| match filled.next() {
            Some(Slot { id, value }) => Slot {
                id: *id,
                value: value.take(),
            },
            None => Slot { id: 0, value: None },
        })?;
        self.end = self.len;
        Ok(())
    }
}
