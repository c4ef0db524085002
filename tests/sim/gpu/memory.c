// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The simulated GPU's memory: frames of 64 KiB in a PCI BAR, or in RAM.
 */
#include <linux/bitmap.h>
#include <linux/gfp.h>
#include <linux/io.h>
#include <linux/module.h>
#include <linux/sched.h>
#include <linux/slab.h>

#include "gpu.h"

static unsigned int run_pages;
module_param(run_pages, uint, 0644);
MODULE_PARM_DESC(run_pages, "Scatter new allocations in runs of this many pages; 0 for one run");

/* As on Grace. New allocations are in RAM, and may be of 4 MiB at most. */
KNOB(coherent, 0);

static unsigned long lock_trips;
module_param(lock_trips, ulong, 0444);

static DEFINE_MUTEX(lock);
static struct task_struct *lock_holder;

static LIST_HEAD(allocations);
static phys_addr_t bar;
static void *bar_mapping;

bool driver_lock(void)
{
	if (violated(READ_ONCE(lock_holder) == current, "nv-p2p call inside a free callback"))
		return false;
	mutex_lock(&lock);
	lock_trips++;
	WRITE_ONCE(lock_holder, current);
	return true;
}

void driver_unlock(void)
{
	WRITE_ONCE(lock_holder, NULL);
	mutex_unlock(&lock);
}

static u64 frames_of(const struct allocation *allocation)
{
	return roundup(allocation->pages, allocation->run);
}

/* The runs lie in reverse order, so that none is followed by its successor. */
phys_addr_t physical_address(const struct allocation *allocation, u64 address)
{
	u64 page = (address - allocation->address) / SIM_GPU_PAGE;
	u64 run_end = frames_of(allocation) - rounddown(page, allocation->run);
	u64 frame = run_end - allocation->run + page % allocation->run;
	phys_addr_t base = allocation->ram ? virt_to_phys(allocation->ram) :
					     bar + allocation->first_frame * SIM_GPU_PAGE;

	return base + frame * SIM_GPU_PAGE + address % SIM_GPU_PAGE;
}

void *kernel_address(const struct allocation *allocation, u64 address)
{
	phys_addr_t physical = physical_address(allocation, address);

	return allocation->ram ? phys_to_virt(physical) : bar_mapping + (physical - bar);
}

/*
 * Like the real driver, this goes by the thread group, and not by the mm. The next
 * search starts where this one ends, so a walk over many pieces takes linear time.
 */
struct allocation *find_allocation(u64 address, u64 size)
{
	struct allocation *allocation;

	list_for_each_entry(allocation, &allocations, node) {
		u64 offset = address - allocation->mapped_start;
		u64 bytes = allocation->mapped_bytes;

		if (allocation->tgid == current->tgid && offset < bytes) {
			list_rotate_to_front(&allocation->node, &allocations);
			return size <= bytes - offset ? allocation : NULL;
		}
	}
	return NULL;
}

struct allocation *find_pinnable(u64 address, u64 size)
{
	struct allocation *allocation = find_allocation(address, size);

	return allocation && !allocation->hidden ? allocation : NULL;
}

int allocate(struct file *owner, u64 address, u64 size)
{
	struct allocation *allocation;
	u64 frames;

	if (!size || !IS_ALIGNED(address | size, SIM_GPU_PAGE))
		return -EINVAL;
	allocation = kzalloc(sizeof(*allocation), GFP_KERNEL);
	if (!allocation)
		return -ENOMEM;

	kref_init(&allocation->ref);
	allocation->owner = owner;
	allocation->tgid = current->tgid;
	allocation->address = address;
	allocation->pages = size / SIM_GPU_PAGE;
	allocation->mapped_start = address;
	allocation->mapped_bytes = size;
	allocation->run = run_pages ?: allocation->pages;

	frames = frames_of(allocation);
	allocation->first_frame = bitmap_find_next_zero_area(sim_frames_used, SIM_GPU_FRAMES, 0,
							     frames, 0);
	if (coherent)
		allocation->ram = alloc_pages_exact(frames * SIM_GPU_PAGE, GFP_KERNEL | __GFP_NOWARN);
	if (coherent ? !allocation->ram :
		       frames > SIM_GPU_FRAMES || allocation->first_frame >= SIM_GPU_FRAMES) {
		kfree(allocation);
		return -ENOMEM;
	}
	bitmap_set(sim_frames_used, allocation->first_frame, frames);
	list_add_tail(&allocation->node, &allocations);
	return 0;
}

int alias(struct allocation *backing, u64 address)
{
	struct allocation *allocation = kmemdup(backing, sizeof(*backing), GFP_KERNEL);

	if (!allocation)
		return -ENOMEM;
	kref_init(&allocation->ref);
	kref_get(&backing->ref);
	allocation->backing = backing;
	allocation->address = address;
	allocation->mapped_start = address;
	allocation->hidden = false;
	list_add_tail(&allocation->node, &allocations);
	return 0;
}

static void release_allocation(struct kref *ref)
{
	struct allocation *allocation = container_of(ref, struct allocation, ref);

	if (allocation->backing)
		put_allocation(allocation->backing);
	else
		bitmap_clear(sim_frames_used, allocation->first_frame, frames_of(allocation));
	if (allocation->ram && !allocation->backing)
		free_pages_exact(allocation->ram, frames_of(allocation) * SIM_GPU_PAGE);
	kfree(allocation);
}

void put_allocation(struct allocation *allocation)
{
	kref_put(&allocation->ref, release_allocation);
}

void free_allocation(struct allocation *allocation)
{
	list_del(&allocation->node);
	revoke_callback_pins(allocation);
	put_allocation(allocation);
}

void free_allocations_of(struct file *owner)
{
	struct allocation *allocation, *next;

	list_for_each_entry_safe(allocation, next, &allocations, node)
		if (allocation->owner == owner)
			free_allocation(allocation);
}

int memory_init(void)
{
	struct pci_dev *gpu = sim_get_gpu();
	size_t size;

	if (!gpu)
		return -ENODEV;
	bar = pci_resource_start(gpu, SIM_GPU_BAR);
	size = pci_resource_len(gpu, SIM_GPU_BAR);
	pci_dev_put(gpu);

	if (size != SIM_GPU_FRAMES * SIM_GPU_PAGE)
		return -ENODEV;
	bar_mapping = memremap(bar, size, MEMREMAP_WB);
	return bar_mapping ? 0 : -ENOMEM;
}

void memory_exit(void)
{
	memunmap(bar_mapping);
}
