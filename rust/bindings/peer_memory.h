/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the peer-memory backend may see of C.
 */
#include "bindings.h"

/* From the source of the installed GPU driver, or on Jetson the core's own */
#include "peer_mem.h"
