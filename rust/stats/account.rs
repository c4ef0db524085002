// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Whom a limit is kept for.

use crate::runtime::{PidNamespace, Process, Uid};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Account {
    User(Uid),
    Container(PidNamespace),
}

const ROOT: Uid = Uid(0);

impl Account {
    /// For memory. A process counts against its user and its container, so that neither a new uid
    /// nor a new namespace gains an allowance. The containers that run as root are not one user.
    pub(super) fn all_of(process: &Process) -> impl Iterator<Item = Self> + Clone {
        Self::of(process, process.uid == ROOT)
    }

    /// For the log. No container that root has set up is its uid's, since unrelated pods share
    /// those.
    pub(super) fn for_log(process: &Process) -> impl Iterator<Item = Self> + Clone {
        Self::of(process, true)
    }

    fn of(process: &Process, container_stands_alone: bool) -> impl Iterator<Item = Self> + Clone {
        let is_in_container = process.container != PidNamespace::INITIAL;
        let user = match process.namespace_owner {
            ROOT if is_in_container && container_stands_alone => None,
            ROOT => Some(process.uid),
            owner => Some(owner),
        };
        let container = is_in_container.then_some(Self::Container(process.container));
        user.map(Self::User).into_iter().chain(container)
    }
}
