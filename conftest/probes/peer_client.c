// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if the peer-memory client has the layout that every core reads. */
#include <linux/build_bug.h>

#include "peer_mem.h"

static_assert(sizeof(struct peer_memory_client) == 136);
static_assert(sizeof(struct peer_memory_client_ex) >= 152);
