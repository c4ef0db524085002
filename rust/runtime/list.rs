// SPDX-License-Identifier: GPL-2.0 OR MIT

//! An array that grows.

use super::chosen::Array;
use super::errno::Errno;

/// Its values are dropped in the order in which they were pushed.
///
/// # Invariants
///
/// The first `len` slots have a value, and the others have none.
pub(crate) struct List<T> {
    slots: Array<Option<T>>,
    len: usize,
}

impl<T> List<T> {
    pub(crate) fn new() -> Self {
        Self {
            slots: Array::empty(),
            len: 0,
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn push(&mut self, value: T) -> Result<(), Errno> {
        if self.len == self.slots.len() {
            let capacity = self.len.saturating_mul(2).max(4);
            self.slots = Array::from_fn(capacity, |index| self.slots.get_mut(index)?.take())?;
        }
        *self.slots.get_mut(self.len).ok_or(Errno::ENOMEM)? = Some(value);
        self.len = self.len.wrapping_add(1);
        Ok(())
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &T> {
        self.slots.iter().map_while(Option::as_ref)
    }
}
