// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The calls that a client gets for one range.
 */
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "core.h"

static unsigned int give_up_after;
module_param(give_up_after, uint, 0644);
MODULE_PARM_DESC(give_up_after, "Fail with ECANCELED after: 1 acquire, 2 get_pages, 3 dma_map");

/* The regions that their clients may invalidate, by id */
static DEFINE_XARRAY_ALLOC(revocable);
static u32 next_id;

static void free_region(struct kref *ref)
{
	kfree(container_of(ref, struct sim_region, ref));
}

static int checked(int error, const char *call)
{
	violated(error > 0 || error <= -ERESTARTSYS, "%s returned %d", call, error);
	return error > 0 ? -EIO : error;
}

static void unmap_and_put(struct sim_region *region)
{
	const struct peer_memory_client *ops = region->client->ops;

	ops->dma_unmap(&region->table, region->context, region->device);
	ops->put_pages(&region->table, region->context);
	memset(&region->table, 0, sizeof(region->table));
}

static int map(struct sim_region *region)
{
	const struct peer_memory_client *ops = region->client->ops;
	int *nmap = (int *)&region->table.nents;
	int error;

	if (give_up_after == 1)
		return -ECANCELED;
	error = checked(ops->get_pages(region->address, region->size, 1, 0, NULL, region->context,
				       region->id), "get_pages");
	if (error)
		return error;

	region->page_size = ops->get_page_size(region->context);
	error = give_up_after == 2 ? -ECANCELED :
		checked(ops->dma_map(&region->table, region->context, region->device, 0, nmap),
			"dma_map");
	if (error) {
		violated(memchr_inv(&region->table, 0, sizeof(region->table)),
			 "a failed dma_map left something in the header");
		ops->put_pages(&region->table, region->context);
		return error;
	}

	if (violated(ops->get_page_size(region->context) != region->page_size, "page size changed") ||
	    !table_is_valid(region, *nmap) || give_up_after == 3) {
		unmap_and_put(region);
		return -ECANCELED;
	}
	trim_table(region);
	region->mapped = true;
	return 0;
}

struct sim_region *sim_core_get(struct device *device, u64 address, u64 size,
				void (*revoke)(void *nic_data), void *nic_data)
{
	struct sim_region *region = kzalloc(sizeof(*region), GFP_KERNEL);
	int error = 0;

	if (!region)
		return ERR_PTR(-ENOMEM);
	region->client = find_owner(address, size, &region->context);
	if (!region->client) {
		kfree(region);
		return NULL;
	}
	kref_init(&region->ref);
	mutex_init(&region->mapping_lock);
	region->device = device;
	region->address = address;
	region->size = size;
	region->revoke = revoke;
	region->nic_data = nic_data;
	region->id = U32_MAX;

	mutex_lock(&region->mapping_lock);
	if (region->client->invalidates)
		error = xa_alloc_cyclic(&revocable, &region->id, region, xa_limit_31b, &next_id,
					GFP_KERNEL);
	if (error >= 0)
		error = map(region);
	if (!error)
		return region;
	mutex_unlock(&region->mapping_lock);
	sim_core_put(region);
	return ERR_PTR(error);
}
EXPORT_SYMBOL_GPL(sim_core_get);

void sim_core_ready(struct sim_region *region)
{
	mutex_unlock(&region->mapping_lock);
}
EXPORT_SYMBOL_GPL(sim_core_ready);

void sim_core_put(struct sim_region *region)
{
	bool unlocked = region->client->unmaps_itself;
	bool mapped;

	xa_erase(&revocable, region->id);
	mutex_lock(&region->mapping_lock);
	mapped = region->mapped;
	region->mapped = false;
	if (unlocked)
		mutex_unlock(&region->mapping_lock);
	if (mapped) {
		restore_table(region);
		unmap_and_put(region);
	}
	if (!unlocked)
		mutex_unlock(&region->mapping_lock);

	release_context(region->client, region->context);
	kref_put(&region->ref, free_region);
}
EXPORT_SYMBOL_GPL(sim_core_put);

int invalidate(void *handle, u64 id)
{
	struct sim_region *region;

	might_sleep();
	xa_lock(&revocable);
	region = xa_load(&revocable, id);
	if (region)
		kref_get(&region->ref);
	xa_unlock(&revocable);
	if (!region)
		return 0;

	violated(handle != region->client, "invalidate with another client's handle");
	mutex_lock(&region->mapping_lock);
	if (region->mapped) {
		region->mapped = false;
		region->revoke(region->nic_data);
		restore_table(region);
		if (region->client->unmaps_itself)
			memset(&region->table, 0, sizeof(region->table));
		else
			unmap_and_put(region);
	}
	mutex_unlock(&region->mapping_lock);
	kref_put(&region->ref, free_region);
	return 0;
}
