// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if the peer-memory client has the layout that every core reads. */
#include "expect.h"
#include "peer_mem.h"

expect(sizeof(struct peer_memory_client) == 136);
expect(sizeof(struct peer_memory_client_ex) >= 152);
