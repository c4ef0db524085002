// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A region's page list, built as mlx5 builds it: the RDMA core picks the largest
 * page size that the segments allow, and the NIC keeps one address for each page.
 */
#include <linux/module.h>
#include <rdma/ib_umem.h>
#if __has_include(<rdma/iter.h>)
#include <rdma/iter.h>
#endif

#include "page_list.h"

static unsigned long page_sizes = GENMASK(31, PAGE_SHIFT);
module_param(page_sizes, ulong, 0644);
MODULE_PARM_DESC(page_sizes, "Has a bit for each page size that the NIC supports");

static unsigned long forced_page_size;
module_param(forced_page_size, ulong, 0644);
MODULE_PARM_DESC(forced_page_size, "Plants a fault: this size is used, whatever the segments allow");

static unsigned long last_page_size;
module_param(last_page_size, ulong, 0444);

int build_page_list(struct ib_umem *umem, struct sg_table *list)
{
	unsigned long size = ib_umem_find_best_pgsz(umem, page_sizes, umem->address);
	u64 start = round_down(umem->address, PAGE_SIZE), end = PAGE_ALIGN(umem->address + umem->length);
	struct ib_block_iter block;
	struct scatterlist *entry;
	int error;

	size = forced_page_size ?: size;
	if (!size)
		return -EINVAL;
	last_page_size = size;
	error = sg_alloc_table(list, ib_umem_num_dma_blocks(umem, size), GFP_KERNEL);
	if (error)
		return error;

	entry = list->sgl;
	rdma_umem_for_each_dma_block(umem, &block, size) {
		/* The NIC adds the low bits of the virtual address to the page's. */
		sg_dma_address(entry) = rdma_block_iter_dma_address(&block) + start % size;
		sg_dma_len(entry) = min(end, round_down(start, size) + size) - start;
		start += sg_dma_len(entry);
		entry = sg_next(entry);
	}
	return start == end ? 0 : -EINVAL;
}
