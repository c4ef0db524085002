/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * For the C files that call the GPU driver.
 */
#include <linux/errno.h>
#include <linux/pci.h>

/* From the source of the installed GPU driver */
#include "nv-p2p.h"

#include "bindings.h"

/* The free callback of every callback pin */
void rs_p2p_free_callback(void *token);
