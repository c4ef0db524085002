/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The simulated GPU driver's insides.
 */
#ifndef SIM_GPU_H
#define SIM_GPU_H

#include <linux/kref.h>
#include <linux/list.h>

#include "sim.h"

/* One cuMemAlloc's worth of memory. Persistent pins keep it past its free. */
struct allocation {
	struct kref ref;
	struct list_head node; /* in allocations, until freed */
	struct file *owner;
	pid_t tgid;
	u64 address;
	u64 pages;
	u64 first_frame;
	u64 run; /* this many pages in a row are adjacent in the BAR */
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
void free_allocation(struct allocation *allocation);
void free_allocations_of(struct file *owner);
void put_allocation(struct allocation *allocation);
struct allocation *find_allocation(u64 address, u64 size);
phys_addr_t physical_address(const struct allocation *allocation, u64 address);
void *kernel_address(const struct allocation *allocation, u64 address);

/* p2p.c */
void p2p_exit(void);
void revoke_callback_pins(struct allocation *allocation);

/* export.c */
#ifdef SIM_PROPRIETARY
static inline int export_range(u64 address, u64 size)
{
	return -EOPNOTSUPP;
}
#else
int export_range(u64 address, u64 size);
#endif

#endif
