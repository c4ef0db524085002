// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Generations B and C, with a lock for each region. It is held from get_pages
 * until the NIC is ready, and across a teardown unless the client has the flag.
 *
 * A client may take the GPU driver's lock under it while the region is not
 * mapped, and may take it under the driver's lock while it is. To lockdep, it is
 * therefore one of two subclasses.
 */
#include "core.h"

enum { WHILE_MAPPED, WHILE_NOT_MAPPED };

static void now(struct sim_region *region, int subclass)
{
	lock_set_subclass(&region->mapping_lock.dep_map, subclass, _THIS_IP_);
}

static int map(struct sim_region *region)
{
	mutex_lock_nested(&region->mapping_lock, WHILE_NOT_MAPPED);
	return get_and_map(region);
}

static int ready(struct sim_region *region)
{
	region->ready = true;
	mutex_unlock(&region->mapping_lock);
	return 0;
}

static void invalidate_region(struct client *client, struct sim_region *region)
{
	guard(mutex)(&region->mapping_lock);
	/* The real core follows this pointer whether or not the region is mapped. */
	if (violated(!READ_ONCE(region->client), "release returned during an invalidation") ||
	    !region->mapped)
		return;
	region->mapped = false;
	region->revoke(region->nic_data);
	if (client->unmaps_itself) {
		return_table(region);
		memset(&region->table, 0, sizeof(region->table));
	} else {
		unmap(region);
		put(region);
	}
}

static void end(struct sim_region *region)
{
	bool locked = !region->client->unmaps_itself;
	bool mapped;

	if (region->ready)
		mutex_lock(&region->mapping_lock);
	mapped = region->mapped;
	region->mapped = false;
	if (!locked)
		mutex_unlock(&region->mapping_lock);
	if (mapped) {
		unmap(region);
		if (locked)
			now(region, WHILE_NOT_MAPPED);
		put(region);
	}
	if (locked)
		mutex_unlock(&region->mapping_lock);
	unlist(region);
	release_context(region);
}

const struct generation generation_bc = { map, ready, invalidate_region, end };
