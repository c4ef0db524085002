// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The calls that a client gets for one range, as far as all generations agree.
 */
#include <linux/module.h>
#include <linux/slab.h>
#include <linux/xarray.h>

#include "core.h"

static unsigned int give_up_after;
module_param(give_up_after, uint, 0644);
MODULE_PARM_DESC(give_up_after, "Fail with ECANCELED after: 1 acquire, 2 get_pages, 3 dma_map");

/* The regions that their clients may invalidate, by id */
static DEFINE_XARRAY_ALLOC1(listed);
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

void unlist(struct sim_region *region)
{
	xa_erase(&listed, region->id);
}

void unmap(struct sim_region *region)
{
	sim_pause("before-unmap");
	return_table(region);
	region->client->ops->dma_unmap(&region->table, region->context, region->device);
}

void put(struct sim_region *region)
{
	sim_pause("before-put");
	region->client->ops->put_pages(&region->table, region->context);
	memset(&region->table, 0, sizeof(region->table));
}

int get_and_map(struct sim_region *region)
{
	const struct peer_memory_client *ops = region->client->ops;
	bool oldest = region->client->generation == 'A';
	struct sg_table *table = &region->table;
	int own_nmap = 0, error;
	int *nmap = region->client->generation == 'C' ? (int *)&table->nents : &own_nmap;

	if (give_up_after == 1)
		return -ECANCELED;
	error = checked(ops->get_pages(region->address, region->size, 1, 0, oldest ? table : NULL,
				       region->context, region->id), "get_pages");
	if (error)
		return error;
	sim_pause("got-pages");

	region->page_size = ops->get_page_size(region->context);
	error = give_up_after == 2 ? -ECANCELED :
		checked(ops->dma_map(table, region->context, region->device, 0, nmap), "dma_map");
	if (error) {
		violated(memchr_inv(table, 0, sizeof(*table)),
			 "a failed dma_map left something in the header");
		put(region);
		return error;
	}

	if (violated(ops->get_page_size(region->context) != region->page_size,
		     "page size changed") ||
	    !table_is_valid(region, *nmap)) {
		ops->dma_unmap(table, region->context, region->device);
		put(region);
		return -EPROTO;
	}
	borrow_table(region);
	region->mapped = true;
	return give_up_after == 3 ? -ECANCELED : 0;
}

struct sim_region *sim_core_get(struct device *device, u64 address, u64 size,
				void (*revoke)(void *nic_data), void *nic_data)
{
	struct sim_region *region = kzalloc(sizeof(*region), GFP_KERNEL);
	int error = 0;

	if (!region)
		return ERR_PTR(-ENOMEM);
	region->client = find_owner(address, size, revoke, &region->context);
	if (!region->client) {
		kfree(region);
		return NULL;
	}
	sim_pause("acquired");

	kref_init(&region->ref);
	mutex_init(&region->mapping_lock);
	init_completion(&region->unlisted);
	init_completion(&region->ended);
	region->generation = region->client->generation == 'A' ? &generation_a : &generation_bc;
	region->device = device;
	region->address = address;
	region->size = size;
	region->revoke = revoke;
	region->nic_data = nic_data;
	region->id = region->client->generation == 'A' ? 0 : U32_MAX;

	if (region->client->invalidates)
		error = xa_alloc_cyclic(&listed, &region->id, region, xa_limit_31b, &next_id,
					GFP_KERNEL);
	violated(error < 0, "no id for a region");
	error = region->generation->map(region);
	if (error) {
		sim_core_put(region);
		return ERR_PTR(error);
	}
	sim_pause("mapped");
	return region;
}
EXPORT_SYMBOL_GPL(sim_core_get);

int sim_core_ready(struct sim_region *region)
{
	return region->generation->ready(region);
}
EXPORT_SYMBOL_GPL(sim_core_ready);

void sim_core_put(struct sim_region *region)
{
	region->generation->end(region);
	kref_put(&region->ref, free_region);
}
EXPORT_SYMBOL_GPL(sim_core_put);

int invalidate(void *handle, u64 id)
{
	struct sim_region *region;
	bool is_mine;

	might_sleep();
	xa_lock(&listed);
	region = xa_load(&listed, id);
	is_mine = region && region->client == handle;
	if (region)
		kref_get(&region->ref);
	xa_unlock(&listed);
	if (!region)
		return 0;

	sim_pause("invalidate-begun");
	if (!violated(!is_mine, "invalidate with another client's handle"))
		region->generation->invalidate(handle, region);
	kref_put(&region->ref, free_region);
	return 0;
}
