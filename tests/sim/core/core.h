/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A peer-memory core for testing. It calls its clients in the order, and under
 * the locks, that OFED's does, and checks all that they give back.
 */
#ifndef SIM_CORE_H
#define SIM_CORE_H

#include <linux/kref.h>

#include "sim.h"
#include "peer_mem.h"

struct client {
	struct list_head node;
	const struct peer_memory_client *ops;
	struct peer_memory_client snapshot;
	bool invalidates;
	bool unmaps_itself; /* PEER_MEM_INVALIDATE_UNMAPS */
	atomic_t contexts;
};

struct sim_region {
	struct kref ref;
	struct client *client;
	void *context;
	struct device *device;
	u64 address;
	u64 size;
	u32 id;

	/* Takes the memory away from the NIC. */
	void (*revoke)(void *nic_data);
	void *nic_data;

	struct mutex mapping_lock;
	bool mapped;
	/* From sim_core_get on, trimmed to the host pages under the range */
	struct sg_table table;
	u64 page_size;
	u32 checksum;
};

/*
 * For NICs. sim_core_get returns NULL if no client claims the range. A region
 * comes with its mapping_lock held, until sim_core_ready says that the NIC has
 * read the table.
 */
struct sim_region *sim_core_get(struct device *device, u64 address, u64 size,
				void (*revoke)(void *nic_data), void *nic_data);
void sim_core_ready(struct sim_region *region);
void sim_core_put(struct sim_region *region);

/* clients.c */
struct client *find_owner(u64 address, u64 size, void **context);
void release_context(struct client *client, void *context);

/* region.c */
int invalidate(void *handle, u64 id);

/* table.c */
bool table_is_valid(const struct sim_region *region, int nmap);
void trim_table(struct sim_region *region);
void restore_table(struct sim_region *region);

#endif
