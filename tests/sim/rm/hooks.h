/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Forced into NVIDIA's nv-p2p.c, to give it the double's pause points and counters.
 * Each macro makes the call that it replaces, and changes no result.
 */
#define __NO_VERSION__
#include "os-interface.h"
#include "nv-linux.h"

#include "../gpu/gpu.h"

#define inside(function) (!strcmp(__func__, #function))

/* Every entry point but the unmap begins and ends with these two. */
#define nv_kmem_cache_alloc_stack(stack) ({						\
	if (inside(nv_p2p_get_pages))							\
		add_to(&counters.gets, 1);						\
	if (inside(nvidia_p2p_dma_map_pages)) {						\
		sim_pause("map-begun");							\
		add_to(&counters.maps, 1);						\
	}										\
	if (inside(nvidia_p2p_put_pages) || inside(nvidia_p2p_put_pages_persistent)) {	\
		sim_pause("put-begun");							\
		add_to(&counters.puts, 1);						\
	}										\
	nv_kmem_cache_alloc_stack(stack);						\
})

#define nv_kmem_cache_free_stack(stack) ({			\
	if (inside(nv_p2p_get_pages) && status == NV_OK)	\
		sim_pause("get-done");				\
	if (inside(nvidia_p2p_dma_map_pages))			\
		sim_pause("map-done");				\
	nv_kmem_cache_free_stack(stack);			\
})

/* An unmap names the mapping to remove. The teardown of a table passes NULL. */
#define down(lock) ({							\
	if (inside(nv_p2p_remove_dma_mapping) && dma_mapping) {		\
		sim_pause("unmap-begun");				\
		add_to(&counters.unmaps, 1);				\
	}								\
	down(lock);							\
})

/* Its only user is for POWER9, and has no dma_mapping for the macro above. */
#undef LOCK_NV_LINUX_DEVICES
#define LOCK_NV_LINUX_DEVICES() (down)(&nv_linux_devices_lock)

/* The file's only lists are those of each table's mappings. */
#define list_add_tail(node, head) (add_to(&counters.mappings, 1), list_add_tail(node, head))
#define list_del(node) (add_to(&counters.mappings, -1), list_del(node))
