// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The module's two entries in the peer-memory core's list of clients. The core passes
 * acquire no pointer of the client's, so each has its own function and static data.
 */
#include <linux/bitops.h>
#include <linux/errno.h>
#include <linux/scatterlist.h>
#include <linux/string.h>

/* From the source of the installed GPU driver, or on Jetson the core's own */
#include "peer_mem.h"

#include "bindings.h"

/* The version needs a NUL, and its last byte says whether flags follow the struct. */
_Static_assert(sizeof(RS_PEERMEM_VERSION) < IB_PEER_MEMORY_VER_MAX, "the version is too long");

#ifdef rs_core_has_flags
const bool rs_peer_core_has_flags = true;
#else
const bool rs_peer_core_has_flags;
#endif

/* Both by "revocable" */
static unsigned long in_use;
static struct client {
	/* Always the long form, since the oldest cores read two words past the short one */
	struct peer_memory_client_ex description;
	const struct rs_peer_ops *ops;
	const void *data;
	void *handle;
	invalidate_peer_memory invalidate;
} clients[2];

static int acquire_irrevocable(unsigned long address, size_t size, void *unused, char *name,
			       void **context)
{
	return clients[false].ops->acquire(clients[false].data, false, address, size, context);
}

static int acquire_revocable(unsigned long address, size_t size, void *unused, char *name,
			     void **context)
{
	return clients[true].ops->acquire(clients[true].data, true, address, size, context);
}

int rs_peer_register(bool revocable, const char *name, bool invalidate_unmaps,
		     const struct rs_peer_ops *ops, const void *data)
{
	struct client *client = &clients[revocable];
	struct peer_memory_client *entry = &client->description.client;

	if (test_and_set_bit_lock(revocable, &in_use))
		return -EBUSY;
	*client = (struct client){
		.description.client = {
			.version = RS_PEERMEM_VERSION,
			.acquire = revocable ? acquire_revocable : acquire_irrevocable,
			.get_pages = ops->get_pages,
			.dma_map = ops->dma_map,
			.dma_unmap = ops->dma_unmap,
			.put_pages = ops->put_pages,
			.get_page_size = ops->get_page_size,
			.release = ops->release,
		},
		.ops = ops,
		.data = data,
	};
	snprintf(entry->name, sizeof(entry->name), "%s", name);
	if (invalidate_unmaps) {
		entry->version[sizeof(entry->version) - 1] = 1;
		client->description.ex_size = sizeof(client->description);
		client->description.flags = PEER_MEM_INVALIDATE_UNMAPS;
	}

	/* Asking for the invalidate function is how a client says that it can revoke an MR. */
	client->handle = ib_register_peer_memory_client(entry,
							revocable ? &client->invalidate : NULL);
	if (client->handle)
		return 0;
	clear_bit_unlock(revocable, &in_use);
	/* The core gives no reason. */
	return -EBUSY;
}

void rs_peer_unregister(bool revocable)
{
	ib_unregister_peer_memory_client(clients[revocable].handle);
	clear_bit_unlock(revocable, &in_use);
}

void rs_peer_invalidate(u64 core_context)
{
	clients[true].invalidate(clients[true].handle, core_context);
}

void rs_peer_set_header(struct sg_table *header, struct scatterlist *first, unsigned int count)
{
	*header = (struct sg_table){ .sgl = first, .nents = count, .orig_nents = count };
}
