// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The list of peer clients.
 */
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/wait.h>

#include "core.h"

static unsigned long clients;
module_param(clients, ulong, 0444);

static atomic_t contexts;

static int contexts_get(char *buffer, const struct kernel_param *param)
{
	return sysfs_emit(buffer, "%d\n", atomic_read(&contexts));
}

static const struct kernel_param_ops contexts_ops = { .get = contexts_get };
module_param_cb(contexts, &contexts_ops, NULL, 0444);

static bool refuse_clients;
module_param(refuse_clients, bool, 0644);

static bool oldest_layout;
module_param(oldest_layout, bool, 0644);
MODULE_PARM_DESC(oldest_layout, "Like OFED 4.9, take the two words after a client for callbacks");

/* One for the whole machine, and held across acquire */
static DEFINE_MUTEX(clients_lock);
static LIST_HEAD(client_list);
static DECLARE_WAIT_QUEUE_HEAD(released);

static bool is_well_formed(const struct peer_memory_client *ops)
{
	const u64 *after = (const u64 *)(ops + 1);

	return !violated(!memchr(ops->name, 0, sizeof(ops->name)) ||
			 !memchr(ops->version, 0, sizeof(ops->version)), "unterminated string") &&
	       !violated(!ops->acquire || !ops->get_pages || !ops->dma_map || !ops->dma_unmap ||
			 !ops->put_pages || !ops->get_page_size || !ops->release, "missing callback") &&
	       !violated(oldest_layout && (after[0] || after[1]), "words after the client are set");
}

static bool has_flag(const struct peer_memory_client *ops, u32 flag)
{
	const struct peer_memory_client_ex *ex = (const void *)ops;

	return ops->version[sizeof(ops->version) - 1] &&
	       ex->ex_size >= offsetofend(struct peer_memory_client_ex, flags) && (ex->flags & flag);
}

void *ib_register_peer_memory_client(const struct peer_memory_client *ops,
				     invalidate_peer_memory *invalidate_out)
{
	struct client *client;

	if (refuse_clients || !is_well_formed(ops))
		return NULL;
	client = kzalloc(sizeof(*client), GFP_KERNEL);
	if (!client)
		return NULL;
	client->ops = ops;
	client->snapshot = *ops;
	if (invalidate_out) {
		*invalidate_out = invalidate;
		client->invalidates = true;
		client->unmaps_itself = has_flag(ops, PEER_MEM_INVALIDATE_UNMAPS);
	}

	mutex_lock(&clients_lock);
	list_add_tail(&client->node, &client_list);
	clients++;
	mutex_unlock(&clients_lock);
	return client;
}
EXPORT_SYMBOL(ib_register_peer_memory_client);

void ib_unregister_peer_memory_client(void *handle)
{
	struct client *client = handle;

	mutex_lock(&clients_lock);
	list_del(&client->node);
	clients--;
	mutex_unlock(&clients_lock);

	wait_event(released, !atomic_read(&client->contexts));
	violated(memcmp(client->ops, &client->snapshot, sizeof(client->snapshot)),
		 "client changed while it was registered");
	kfree(client);
}
EXPORT_SYMBOL(ib_unregister_peer_memory_client);

struct client *find_owner(u64 address, u64 size, void **context)
{
	struct client *client, *owner = NULL;

	mutex_lock(&clients_lock);
	list_for_each_entry(client, &client_list, node) {
		int answer = client->ops->acquire(address, size, NULL, NULL, context);

		violated(answer != 0 && answer != 1, "acquire returned %d", answer);
		if (answer > 0) {
			owner = client;
			atomic_inc(&owner->contexts);
			atomic_inc(&contexts);
			break;
		}
	}
	mutex_unlock(&clients_lock);
	return owner;
}

void release_context(struct client *client, void *context)
{
	client->ops->release(context);
	atomic_dec(&contexts);
	atomic_dec(&client->contexts);
	wake_up_all(&released);
}
