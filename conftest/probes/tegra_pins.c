// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if nv-p2p has Jetson's arguments, and a pin has the MMU notifier of Linux 5.4. */
#include "expect.h"
#include <linux/types.h>

#include "nv-p2p.h"

typedef struct nvidia_p2p_page_table table;
typedef struct nvidia_p2p_dma_mapping mapping;

expect(__same_type(nvidia_p2p_get_pages, int (u64, u64, table **, void (*)(void *), void *)));
expect(__same_type(nvidia_p2p_put_pages, int (table *)));
expect(__same_type(nvidia_p2p_dma_map_pages,
		   int (struct device *, table *, mapping **, enum dma_data_direction)));
expect(sizeof_field(table, mn.users));
