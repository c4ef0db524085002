// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Counts the GPU memory that is mapped in the IOMMU, whoever has mapped it.
 */
#include <linux/hashtable.h>
#include <linux/module.h>
#include <trace/events/iommu.h>

#include "bus.h"

COUNTER(iommu_bytes);

/* A tracepoint may not sleep, and on a real-time kernel a plain spinlock or an allocation can. */
static DEFINE_RAW_SPINLOCK(mappings_lock);
/* Each of the first `ever_used` is either in `by_first_page` or in `spare`. */
static struct mapping {
	struct hlist_node node;
	unsigned long first_page;
	size_t size;
} mappings[1 << 17];
static size_t ever_used;
static DEFINE_HASHTABLE(by_first_page, 15);
static HLIST_HEAD(spare);

static struct mapping *find(unsigned long page)
{
	struct mapping *mapping;

	hash_for_each_possible(by_first_page, mapping, node, page)
		if (mapping->first_page == page)
			return mapping;
	return NULL;
}

static bool track(unsigned long page, size_t size)
{
	struct mapping *mapping;

	guard(raw_spinlock_irqsave)(&mappings_lock);
	mapping = hlist_entry_safe(spare.first, struct mapping, node);
	if (find(page) || (!mapping && ever_used == ARRAY_SIZE(mappings)))
		return false;
	if (mapping)
		hlist_del(&mapping->node);
	else
		mapping = &mappings[ever_used++];
	*mapping = (struct mapping){ .first_page = page, .size = size };
	hash_add(by_first_page, &mapping->node, page);
	iommu_bytes += size;
	return true;
}

/* Returns the total size of the mappings that start in those pages. */
static size_t forget(unsigned long first, unsigned long last)
{
	size_t total = 0;

	guard(raw_spinlock_irqsave)(&mappings_lock);
	for (unsigned long page = first; page <= last; page++) {
		struct mapping *mapping = find(page);

		if (!mapping)
			continue;
		hash_del(&mapping->node);
		hlist_add_head(&mapping->node, &spare);
		total += mapping->size;
	}
	iommu_bytes -= total;
	return total;
}

static void on_map(void *data, unsigned long iova, phys_addr_t address, size_t size)
{
	violated(is_gpu_memory(address) && !track(iova >> PAGE_SHIFT, size),
		 "cannot track an IOMMU mapping");
}

/* A scatterlist is mapped entry by entry, and unmapped whole. */
static void on_unmap(void *data, unsigned long iova, size_t size, size_t unmapped)
{
	size_t total = in_task() ? forget(iova >> PAGE_SHIFT, (iova + size - 1) >> PAGE_SHIFT) : 0;

	violated(total && total != size, "an IOMMU unmap has the wrong size");
}

/* The kernels of `make stress` have no tracepoints, and DMA-API debugging instead. */
void watch_iommu(void)
{
	if (IS_ENABLED(CONFIG_IOMMU_API) && IS_ENABLED(CONFIG_TRACEPOINTS))
		violated(register_trace_map(on_map, NULL) || register_trace_unmap(on_unmap, NULL),
			 "cannot watch the IOMMU");
}
