// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The list of peer clients.
 */
#include <linux/kobject.h>
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/timex.h>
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

static unsigned int max_clients = UINT_MAX;
module_param(max_clients, uint, 0644);

/* A client keeps these as they were when it registered. */
static char generation[4] = "C";
module_param_string(generation, generation, sizeof(generation), 0644);
static bool honours_flags = true;
module_param(honours_flags, bool, 0644);

static unsigned long flagged_clients;
module_param(flagged_clients, ulong, 0444);

/* One for the whole machine, and held across acquire */
static DEFINE_MUTEX(clients_lock);
static LIST_HEAD(client_list);
static DECLARE_WAIT_QUEUE_HEAD(released);

/* /sys/kernel/mm/memory_peers, where NCCL looks for a client. */
static struct kobject *directory;

static ssize_t version_show(struct kobject *object, struct kobj_attribute *attribute, char *text)
{
	struct client *client;

	guard(mutex)(&clients_lock);
	list_for_each_entry(client, &client_list, node)
		if (client->directory == object)
			return sysfs_emit(text, "%s\n", client->ops->version);
	return -ENODEV;
}

static struct kobj_attribute version = __ATTR_RO(version);

/* Under clients_lock, in the last registration of sim_core_cycle */
static unsigned long acquire_instructions;
module_param(acquire_instructions, ulong, 0444);

int publish_clients(void)
{
	/* Recent kernels do not export mm_kobj. */
	struct kernfs_node *mm = sysfs_get_dirent(kernel_kobj->sd, "mm");

	directory = mm ? kobject_create_and_add("memory_peers", mm->priv) : NULL;
	sysfs_put(mm);
	return directory ? 0 : -ENOMEM;
}

void unpublish_clients(void)
{
	kobject_put(directory);
}

static bool is_well_formed(const struct peer_memory_client *ops)
{
	return !violated(!memchr(ops->name, 0, sizeof(ops->name)) ||
			 !memchr(ops->version, 0, sizeof(ops->version)), "unterminated string") &&
	       !violated(!ops->acquire || !ops->get_pages || !ops->dma_map || !ops->dma_unmap ||
			 !ops->put_pages || !ops->get_page_size || !ops->release,
			 "missing callback");
}

static bool has_flag(const struct peer_memory_client *ops, u32 flag)
{
	const struct peer_memory_client_ex *ex = (const void *)ops;

	return ops->version[sizeof(ops->version) - 1] &&
	       ex->ex_size >= offsetofend(struct peer_memory_client_ex, flags) &&
	       (ex->flags & flag);
}

void *ib_register_peer_memory_client(const struct peer_memory_client *ops,
				     invalidate_peer_memory *invalidate_out)
{
	struct client *client;

	if (clients >= max_clients || !is_well_formed(ops))
		return NULL;
	client = kzalloc(sizeof(*client), GFP_KERNEL);
	if (!client)
		return NULL;
	client->directory = kobject_create_and_add(ops->name, directory);
	if (!client->directory || sysfs_create_file(client->directory, &version.attr)) {
		kobject_put(client->directory);
		kfree(client);
		return NULL;
	}
	client->ops = ops;
	client->snapshot = *ops;
	client->generation = generation[0];
	mutex_init(&client->lock);
	if (invalidate_out) {
		*invalidate_out = invalidate;
		client->invalidates = true;
		client->unmaps_itself = honours_flags && client->generation != 'A' &&
					has_flag(ops, PEER_MEM_INVALIDATE_UNMAPS);
	}

	mutex_lock(&clients_lock);
	list_add_tail(&client->node, &client_list);
	clients++;
	flagged_clients += client->unmaps_itself;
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
	flagged_clients -= client->unmaps_itself;
	mutex_unlock(&clients_lock);

	kobject_put(client->directory);
	wait_event(released, !atomic_read(&client->contexts));
	violated(memcmp(client->ops, &client->snapshot, sizeof(client->snapshot)),
		 "client changed while it was registered");
	kfree(client);
}
EXPORT_SYMBOL(ib_unregister_peer_memory_client);

static bool is_skipped(const struct client *client, bool revocable)
{
	/* To generation A, the word after a client is a callback that this range does not suit. */
	const u64 *after = (const u64 *)(client->ops + 1);

	return (client->invalidates && !revocable) || (client->generation == 'A' && *after);
}

struct client *find_owner(u64 address, u64 size, bool revocable, void **context)
{
	struct client *client, *owner = NULL;

	mutex_lock(&clients_lock);
	list_for_each_entry(client, &client_list, node) {
		int answer = is_skipped(client, revocable) ? 0 :
			     client->ops->acquire(address, size, NULL, NULL, context);

		violated(answer != 0 && answer != 1, "acquire returned %d", answer);
		if (answer > 0) {
			owner = client;
			atomic_inc(&owner->contexts);
			atomic_inc(&contexts);
			break;
		}
		sim_pause("declined");
	}
	mutex_unlock(&clients_lock);
	return owner;
}

void release_context(struct sim_region *region)
{
	struct client *client = region->client;

	sim_pause("before-release");
	client->ops->release(region->context);
	WRITE_ONCE(region->client, NULL);
	atomic_dec(&contexts);
	atomic_dec(&client->contexts);
	wake_up_all(&released);
}

struct lean_region {
	const struct peer_memory_client *ops;
	struct sg_table table;
	void *context;
	bool pinned, mapped;
};

static int lean_register(struct lean_region *region, u64 address, u64 size, bool revocable)
{
	struct client *client;
	int error;

	*region = (struct lean_region){};
	mutex_lock(&clients_lock);
	acquire_instructions = get_cycles();
	list_for_each_entry(client, &client_list, node) {
		if (client->invalidates == revocable &&
		    client->ops->acquire(address, size, NULL, NULL, &region->context)) {
			region->ops = client->ops;
			break;
		}
	}
	acquire_instructions = get_cycles() - acquire_instructions;
	mutex_unlock(&clients_lock);
	if (!region->ops)
		return -ENXIO;

	error = region->ops->get_pages(address, size, 1, 0, NULL, region->context, U32_MAX);
	region->pinned = !error;
	if (error)
		return error;
	error = region->ops->dma_map(&region->table, region->context, &sim_nic->dev, 0,
				     (int *)&region->table.nents);
	region->ops->get_page_size(region->context);
	region->mapped = !error;
	return error;
}

static void lean_deregister(struct lean_region *region)
{
	if (region->mapped)
		region->ops->dma_unmap(&region->table, region->context, &sim_nic->dev);
	if (region->pinned)
		region->ops->put_pages(&region->table, region->context);
	if (region->ops)
		region->ops->release(region->context);
}

/*
 * Registers a range with a client of that kind once for each NIC, and deregisters
 * them all, in the order of generation C. It leaves out this core's checks, whose
 * cost would hide the client's. The client must not be unloaded meanwhile, nor
 * the memory freed.
 */
int sim_core_cycle(u64 address, u64 size, unsigned int nics, bool revocable)
{
	struct lean_region regions[SIM_BENCH_MAX_NICS];
	unsigned int count = 0;
	int error = 0;

	while (count < nics && !error)
		error = lean_register(&regions[count++], address, size, revocable);
	for (unsigned int i = 0; i < count; i++)
		lean_deregister(&regions[i]);
	return error;
}
EXPORT_SYMBOL_GPL(sim_core_cycle);
