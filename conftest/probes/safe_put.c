// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Compiles unless the GPU driver makes persistent pins by a null callback. Such
 * a driver's put reads the table even after the free callback has freed it.
 */
#include <linux/types.h>

#include "nv-p2p.h"

#if defined(NVIDIA_P2P_CAP_PERSISTENT_PAGES) && !defined(NVIDIA_P2P_CAP_GET_PAGES_PERSISTENT_API)
#error nv-p2p.h has NVIDIA_P2P_CAP_PERSISTENT_PAGES, and not its successor
#endif
