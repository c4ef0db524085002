// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if the peer-memory core's own header lets flags follow a client. */
#include "expect.h"
#include <rdma/peer_mem.h>

expect(offsetof(struct peer_memory_client_ex, ex_size) == 136);
expect(PEER_MEM_INVALIDATE_UNMAPS == 1);
