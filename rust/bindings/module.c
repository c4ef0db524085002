// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The module's version and parameters. They are declared in C for both
 * runtimes, as the kernel crate cannot show either in sysfs.
 */
#include <linux/module.h>

#include "bindings.h"

MODULE_VERSION(RS_PEERMEM_VERSION);
/* A digest of what this was built for, which tells when to build it again */
MODULE_INFO(inputs, RS_PEERMEM_INPUTS);
/* The backend, the GPU driver and OFED, for the name of a package */
MODULE_INFO(providers, RS_PEERMEM_PROVIDERS);

int rs_peerdirect_support;
module_param_named(peerdirect_support, rs_peerdirect_support, int, 0444);
MODULE_PARM_DESC(peerdirect_support,
		 "0 (default): set PEER_MEM_INVALIDATE_UNMAPS; 1: do not, for OFED 4.9");

/* conftest chooses it, to match the installed driver's nvidia-peermem. */
#ifdef rs_prefers_persistent_pins
#define PERSISTENT_API_DEFAULT 1
#else
#define PERSISTENT_API_DEFAULT 0
#endif

const int rs_persistent_api_default = PERSISTENT_API_DEFAULT;
int rs_persistent_api_support = PERSISTENT_API_DEFAULT;
module_param_named(persistent_api_support, rs_persistent_api_support, int, 0444);
MODULE_PARM_DESC(persistent_api_support,
		 "0: a free of GPU memory revokes its MRs; 1: the MRs keep the memory (default: "
		 __stringify(PERSISTENT_API_DEFAULT) ")");
