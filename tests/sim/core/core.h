/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A peer-memory core for testing. It calls its clients in the order, and under
 * the locks, that OFED's does, and checks all that they give back. It has three
 * generations: A is OFED 4.0 to 5.0, B is 5.1 to 5.4, and C is the rest.
 */
#ifndef SIM_CORE_H
#define SIM_CORE_H

#include <linux/completion.h>
#include <linux/kref.h>

#include "sim.h"
#include "peer_mem.h"

struct client {
	struct list_head node;
	const struct peer_memory_client *ops;
	struct peer_memory_client snapshot;
	char generation;
	bool invalidates;
	bool unmaps_itself; /* PEER_MEM_INVALIDATE_UNMAPS, if the core honours it */
	atomic_t contexts;
	struct mutex lock; /* A */
	struct kobject *directory;
};

struct sim_region {
	struct kref ref;
	const struct generation *generation;
	struct client *client; /* until the context is released */
	void *context;
	struct device *device;
	u64 address;
	u64 size;
	u32 id;

	/* Takes the memory away from the NIC. */
	void (*revoke)(void *nic_data);
	void *nic_data;

	bool mapped;
	bool ready;
	struct sg_table table;
	bool trimmed;
	u64 page_size;
	u32 checksum;

	/* B and C */
	struct mutex mapping_lock;

	/* A */
	bool invalidated_early;
	atomic_t ending;
	struct completion unlisted, ended;
};

/* How the generations differ. end must release the context. */
struct generation {
	int (*map)(struct sim_region *region);
	int (*ready)(struct sim_region *region);
	void (*invalidate)(struct client *client, struct sim_region *region);
	void (*end)(struct sim_region *region);
};

extern const struct generation generation_a, generation_bc;

/*
 * For NICs. sim_core_get returns NULL if no client claims the range. Without a
 * revoke function, clients that invalidate are not asked. The NIC then reads
 * the segments, and the same task calls sim_core_ready or sim_core_put.
 */
struct sim_region *sim_core_get(struct device *device, u64 address, u64 size,
				void (*revoke)(void *nic_data), void *nic_data);
struct sim_segment sim_core_segment(const struct sim_region *region, struct scatterlist *entry);
int sim_core_ready(struct sim_region *region);
void sim_core_put(struct sim_region *region);

/* clients.c */
int publish_clients(void);
void unpublish_clients(void);
struct client *find_owner(u64 address, u64 size, bool revocable, void **context);
void release_context(struct sim_region *region);

/* region.c */
int invalidate(void *handle, u64 id);
int get_and_map(struct sim_region *region);
void unlist(struct sim_region *region);
void unmap(struct sim_region *region);
void put(struct sim_region *region);

/* table.c */
bool table_is_valid(const struct sim_region *region, int nmap);
void borrow_table(struct sim_region *region);
void return_table(struct sim_region *region);

#endif
