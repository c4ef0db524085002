// SPDX-License-Identifier: GPL-2.0 OR MIT

//! What a NIC says that it can register.

use crate::command::{Attribute, Device, INVOKE_WRITE};
use rs_peermem_bindings::verbs::*;

pub struct Limits {
    pub max_mr_size: u64,
    /// The access flags that it lacks.
    pub missing_access: u64,
}

impl Limits {
    pub fn of(device: Device) -> Option<Self> {
        let mut answer = ib_uverbs_ex_query_device_resp::default();
        let command = IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE;
        let mut attributes = [
            Attribute::u64(UVERBS_ATTR_WRITE_CMD, command),
            Attribute::u64(UVERBS_ATTR_CORE_IN, 0),
            Attribute::output(UVERBS_ATTR_CORE_OUT, &raw mut answer),
        ];
        // SAFETY: The one output is `answer`.
        unsafe { device.send(INVOKE_WRITE, &mut attributes) }.ok()?;
        let lacks = |capability| answer.device_cap_flags_ex & capability == 0;
        let flags = [
            (answer.base.atomic_cap == 0, IB_UVERBS_ACCESS_REMOTE_ATOMIC),
            (answer.base.max_mw == 0, IB_UVERBS_ACCESS_MW_BIND),
            (
                answer.odp_caps.general_caps == 0,
                IB_UVERBS_ACCESS_ON_DEMAND,
            ),
            (
                lacks(IB_UVERBS_DEVICE_FLUSH_GLOBAL),
                IB_UVERBS_ACCESS_FLUSH_GLOBAL,
            ),
            (
                lacks(IB_UVERBS_DEVICE_FLUSH_PERSISTENT),
                IB_UVERBS_ACCESS_FLUSH_PERSISTENT,
            ),
        ];
        let missing = flags.into_iter().filter(|(is_missing, _)| *is_missing);
        Some(Self {
            max_mr_size: answer.base.max_mr_size,
            missing_access: missing.map(|(_, flag)| flag).sum(),
        })
    }
}
