/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The simulated GPU driver's insides. Either p2p.c and dma.c give it nv-p2p, or
 * NVIDIA's own files do, over ../rm.
 */
#ifndef SIM_GPU_H
#define SIM_GPU_H

#include <linux/kref.h>
#include <linux/list.h>

#include "../sim.h"

/* One cuMemAlloc's or cuMemMap's worth of memory. Persistent pins keep it past its free. */
struct allocation {
	struct kref ref;
	struct list_head node; /* in allocations, until freed */
	struct file *owner;
	pid_t tgid;
	u64 address;
	u64 pages;
	u64 mapped_start, mapped_bytes; /* the part that is at its addresses */
	u64 first_frame;
	void *ram; /* of a coherent GPU, in place of the frames */
	u64 run; /* this many pages in a row are adjacent in the BAR */
	struct allocation *backing; /* of an alias, which has no frames of its own */
	bool hidden; /* from nv-p2p */
};

/*
 * memory.c. The driver's one lock covers every allocation and pin, and the
 * functions after it need it held. Taking it twice is a violation, and fails.
 */
bool driver_lock(void);
void driver_unlock(void);

int memory_init(void);
void memory_exit(void);
int allocate(struct file *owner, u64 address, u64 size);
int alias(struct allocation *backing, u64 address);
void free_allocation(struct allocation *allocation);
void free_allocations_of(struct file *owner);
void put_allocation(struct allocation *allocation);
struct allocation *find_allocation(u64 address, u64 size);
struct allocation *find_pinnable(u64 address, u64 size);
phys_addr_t physical_address(const struct allocation *allocation, u64 address);
void *kernel_address(const struct allocation *allocation, u64 address);

/* common.c. The functions need the lock. */
extern struct gpu_counters {
	/* Calls so far */
	unsigned long gets, maps, unmaps, puts;
	/* In all the pins so far */
	unsigned long pages_got;
	/* In all the gets so far, for each of which the real driver allocates before it looks */
	unsigned long pages_asked;
	/* Held now */
	unsigned long pins, pinned_pages, mappings;
} counters;

extern struct gpu_knobs {
	/* An errno for the next fail_count calls of its kind */
	int fail_get, fail_map, fail_put, fail_count;
	int bar1_pages;
	/* As on MIG and vGPU before driver 555 */
	int refuse_persistent;
} knobs;

int injected(int errno);
void get_gpu(void);
void put_gpu(void);

/* For a counter that no one lock covers. Returns the new value. */
static inline long add_to(unsigned long *counter, long amount)
{
	return atomic_long_add_return(amount, (atomic_long_t *)counter);
}

/* p2p.c or ../rm. The third and the fourth need the lock. */
int p2p_init(void);
void p2p_exit(void);
void revoke_callback_pins(struct allocation *allocation);
/* The GPU shuts down, and so frees the persistent pins whose puts failed. */
void end_leftover_pins(void);
/* What the driver makes of a range of its BAR for another device. Needs no lock. */
int map_for_peer(struct device *peer, phys_addr_t address, size_t size, dma_addr_t *result);
void unmap_for_peer(struct device *peer, dma_addr_t address, size_t size);

/* export.c */
#ifdef SIM_PROPRIETARY
static inline int export_range(u64 address, u64 size)
{
	return -EOPNOTSUPP;
}

static inline int import_dma_buf(int fd)
{
	return -EOPNOTSUPP;
}
#else
int export_range(u64 address, u64 size);
int import_dma_buf(int fd);
#endif

#endif
