// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if the GPU driver has persistent pins, with the expected arguments. */
#include "expect.h"
#include <linux/types.h>

#include "nv-p2p.h"

typedef struct nvidia_p2p_page_table table;

expect(__same_type(nvidia_p2p_get_pages_persistent,
		   int (u64, u64, table **, u32)));
expect(__same_type(nvidia_p2p_put_pages_persistent,
		   int (u64, table *, u32)));
