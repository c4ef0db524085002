// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Imports a dma-buf through the kernel's real RDMA core, in either of the ways
 * that NICs' drivers do.
 */
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/dma-resv.h>
#include <linux/module.h>
#include <rdma/ib_umem.h>
#include <rdma/ib_verbs.h>

#include "importer.h"

static unsigned int dynamic;
module_param(dynamic, uint, 0644);
MODULE_PARM_DESC(dynamic,
		 "0: pin, as efa does; 1: map from a worker and pin nothing, as mlx5 does");

/* The core wants only this one field, and soft-RoCE's own device must not have it. */
static struct ib_device decoy;

static const struct dma_buf_attach_ops dynamic_operations = {
	.allow_peer2peer = true,
	.move_notify = moved,
};

/* Maps twice over, as after a fault. */
static long map(void *data)
{
	struct ib_umem_dmabuf *umem = data;
	int error;

	dma_resv_lock(umem->attach->dmabuf->resv, NULL);
	error = ib_umem_dmabuf_map_pages(umem);
	if (!error) {
		ib_umem_dmabuf_unmap_pages(umem);
		error = ib_umem_dmabuf_map_pages(umem);
	}
	dma_resv_unlock(umem->attach->dmabuf->resv);
	return error;
}

static bool table_is_valid(struct ib_umem *umem)
{
	struct scatterlist *entry;
	u64 total = 0;
	int i;

	for_each_sgtable_dma_sg(&umem->sgt_append.sgt, entry, i) {
		if (!sg_dma_len(entry) || !PAGE_ALIGNED(sg_dma_address(entry) | sg_dma_len(entry)))
			return false;
		violated(sg_dma_len(entry) > dma_get_max_seg_size(&sim_nic->dev),
			 "a segment is longer than the importer takes");
		total += sg_dma_len(entry);
	}
	return total == PAGE_ALIGN(offset_in_page(umem->address) + umem->length);
}

/* Returns a mapped umem, for ib_umem_release. */
struct ib_umem *sim_import(int fd, u64 offset, u64 size)
{
	int access = IB_ACCESS_LOCAL_WRITE, error = 0;
	bool is_dynamic = READ_ONCE(dynamic);
	struct ib_umem_dmabuf *umem;

	decoy.dma_device = &sim_nic->dev;
	umem = is_dynamic ?
	       ib_umem_dmabuf_get(&decoy, offset, size, fd, access, &dynamic_operations) :
	       ib_umem_dmabuf_get_pinned(&decoy, offset, size, fd, access);
	if (IS_ERR(umem))
		return ERR_CAST(umem);
	if (is_dynamic)
		error = work_on_cpu(0, map, umem);
	if (!error && violated(!table_is_valid(&umem->umem), "a table does not cover its range"))
		error = -EPROTO;
	if (error) {
		ib_umem_release(&umem->umem);
		return ERR_PTR(error);
	}
	sim_pause("imported");
	return &umem->umem;
}
EXPORT_SYMBOL_GPL(sim_import);
