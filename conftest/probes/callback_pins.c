// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if the GPU driver has callback pins, with the arguments of a discrete GPU. */
#include "expect.h"
#include <linux/types.h>

#include "nv-p2p.h"

typedef struct nvidia_p2p_page_table table;

expect(__same_type(nvidia_p2p_get_pages,
		   int (u64, u32, u64, u64, table **, void (*)(void *), void *)));
expect(__same_type(nvidia_p2p_put_pages, int (u64, u32, u64, table *)));
