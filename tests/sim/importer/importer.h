/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What both ways of importing share.
 */
#ifndef SIM_IMPORTER_H
#define SIM_IMPORTER_H

#include <linux/dma-buf.h>

#include "sim.h"

#if LINUX_VERSION_CODE >= KERNEL_VERSION(7, 0, 0)
#define move_notify invalidate_mappings
#endif

static inline void moved(struct dma_buf_attachment *attachment)
{
	violation("a dma-buf moved");
}

#endif
