// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whom a limit is kept for.

use crate::runtime::{PidNamespace, Process, Uid};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Account {
    User(Uid),
    Container(PidNamespace),
}

impl Account {
    /// A process counts against both, so that neither a new uid nor a new namespace gains an
    /// allowance. The containers that run as root are not one user.
    pub(super) fn all_of(process: &Process) -> impl Iterator<Item = Self> + Clone {
        let is_in_container = process.container != PidNamespace::INITIAL;
        let is_container_root = is_in_container && process.host_user == Uid(0);
        let user = (!is_container_root).then_some(Self::User(process.host_user));
        user.into_iter()
            .chain(is_in_container.then_some(Self::Container(process.container)))
    }
}
