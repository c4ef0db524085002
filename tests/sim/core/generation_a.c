// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Generation A. An invalidation tears the whole region down, release included,
 * inside the call and under the client's one lock.
 */
#include "core.h"

static int ready(struct sim_region *region)
{
	guard(mutex)(&region->client->lock);
	region->ready = !region->invalidated_early;
	return region->ready ? 0 : -EINVAL;
}

static void tear_down(struct sim_region *region)
{
	if (region->mapped) {
		unmap(region);
		put(region);
	}
	release_context(region);
}

static void invalidate_region(struct client *client, struct sim_region *region)
{
	bool being_deregistered = false;

	mutex_lock(&client->lock);
	if (!region->ready) {
		region->invalidated_early = true;
	} else if (atomic_inc_return(&region->ending) > 1) {
		being_deregistered = true;
	} else {
		region->revoke(region->nic_data);
		unlist(region);
		tear_down(region);
		complete(&region->ended);
	}
	mutex_unlock(&client->lock);

	if (being_deregistered)
		wait_for_completion(&region->unlisted);
}

static void end(struct sim_region *region)
{
	if (atomic_inc_return(&region->ending) > 1) {
		wait_for_completion(&region->ended);
		return;
	}
	mutex_lock(&region->client->lock);
	unlist(region);
	mutex_unlock(&region->client->lock);
	complete(&region->unlisted);
	tear_down(region);
}

const struct generation generation_a = { get_and_map, ready, invalidate_region, end };
