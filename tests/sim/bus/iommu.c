// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Counts the GPU memory that is mapped in the IOMMU, whoever has mapped it.
 */
#include <linux/module.h>
#include <linux/xarray.h>
#include <trace/events/iommu.h>

#include "bus.h"

COUNTER(iommu_bytes);

/* The size of each such mapping, by its first page */
static DEFINE_XARRAY(sizes);
static DEFINE_RAW_SPINLOCK(count_lock);

static void count(long bytes)
{
	guard(raw_spinlock_irqsave)(&count_lock);
	iommu_bytes += bytes;
}

static void on_map(void *data, unsigned long iova, phys_addr_t address, size_t size)
{
	if (is_gpu_memory(address) &&
	    !violated(xa_insert(&sizes, iova >> PAGE_SHIFT, xa_mk_value(size), GFP_ATOMIC),
		      "cannot track an IOMMU mapping"))
		count(size);
}

/* A scatterlist is mapped entry by entry, and unmapped whole. */
static void on_unmap(void *data, unsigned long iova, size_t size, size_t unmapped)
{
	unsigned long page = iova >> PAGE_SHIFT, last = (iova + size - 1) >> PAGE_SHIFT;
	size_t total = 0;

	while (in_task() && xa_find(&sizes, &page, last, XA_PRESENT))
		total += xa_to_value(xa_erase(&sizes, page));
	violated(total && total != size, "an IOMMU unmap has the wrong size");
	count(-total);
}

/* The kernels of `make stress` have no tracepoints, and DMA-API debugging instead. */
void watch_iommu(void)
{
	if (IS_ENABLED(CONFIG_IOMMU_API) && IS_ENABLED(CONFIG_TRACEPOINTS))
		violated(register_trace_map(on_map, NULL) || register_trace_unmap(on_unmap, NULL),
			 "cannot watch the IOMMU");
}
