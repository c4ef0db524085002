// SPDX-License-Identifier: GPL-2.0 OR MIT

//! A value that needs a lock and an allocation only if somebody else can reach it.

use crate::runtime::Shared;
use core::ops::{Deref, DerefMut};

pub(super) enum Home<T> {
    Own(T),
    Shared(Shared<T>),
}

impl<T: Unpin> Home<T> {
    pub(super) fn lock(&mut self) -> impl DerefMut<Target = T> + '_ {
        match self {
            Self::Own(value) => Guard::Own(value),
            Self::Shared(shared) => Guard::Locked(shared.lock()),
        }
    }
}

enum Guard<'a, G: Deref> {
    Own(&'a mut G::Target),
    Locked(G),
}

impl<G: Deref> Deref for Guard<'_, G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        match self {
            Self::Own(value) => value,
            Self::Locked(guard) => guard,
        }
    }
}

impl<G: DerefMut> DerefMut for Guard<'_, G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        match self {
            Self::Own(value) => value,
            Self::Locked(guard) => guard,
        }
    }
}
