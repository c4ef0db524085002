// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The open driver's own dma-buf export and import. Like the real export, this one
 * holds the memory past its free, may span allocations, and has no pin operation.
 */
#include <linux/dma-buf.h>
#include <linux/module.h>

#include "gpu.h"

SIM_IMPORT_DMA_BUF;

/* So far, and alive now */
COUNTER(exports);
COUNTER(dma_bufs);
/* As on a GPU that has no such export */
KNOB(refuse_export, 0);
/* As where the driver dislikes the PCI topology */
KNOB(refuse_export_map, 0);

/* A part of the range that lies in one GPU page */
struct piece {
	struct allocation *allocation;
	phys_addr_t address;
	u32 size;
};

struct export {
	u64 count;
	struct piece pieces[];
};

static void unmap(struct dma_buf_attachment *attachment, struct sg_table *table,
		  enum dma_data_direction dir)
{
	struct scatterlist *entry;
	int i;

	for_each_sgtable_sg(table, entry, i)
		if (sg_dma_len(entry))
			unmap_for_peer(attachment->dev, sg_dma_address(entry), sg_dma_len(entry));
	sg_free_table(table);
	kfree(table);
}

static struct sg_table *map(struct dma_buf_attachment *attachment, enum dma_data_direction dir)
{
	struct export *export = attachment->dmabuf->priv;
	struct scatterlist *entry;
	struct sg_table *table;
	int i;

	if (refuse_export_map)
		return ERR_PTR(-ENOTSUPP);
	table = kzalloc(sizeof(*table), GFP_KERNEL);
	if (!table || sg_alloc_table(table, export->count, GFP_KERNEL)) {
		kfree(table);
		return ERR_PTR(-ENOMEM);
	}
	for_each_sgtable_sg(table, entry, i) {
		struct piece *piece = &export->pieces[i];

		if (map_for_peer(attachment->dev, piece->address, piece->size,
				 &sg_dma_address(entry))) {
			unmap(attachment, table, dir);
			return ERR_PTR(-EIO);
		}
		sg_dma_len(entry) = piece->size;
	}
	return table;
}

static void free_export(struct export *export)
{
	while (export->count)
		put_allocation(export->pieces[--export->count].allocation);
	kvfree(export);
}

static void release(struct dma_buf *buffer)
{
	driver_lock();
	free_export(buffer->priv);
	dma_bufs--;
	driver_unlock();
}

static const struct dma_buf_ops operations = {
	.map_dma_buf = map,
	.unmap_dma_buf = unmap,
	.release = release,
};

static struct export *hold(u64 address, u64 size)
{
	struct export *export = kvzalloc(struct_size(export, pieces, size / SIM_GPU_PAGE + 2),
					 GFP_KERNEL | __GFP_NOWARN);

	while (export && size) {
		u32 bytes = min(size, SIM_GPU_PAGE - address % SIM_GPU_PAGE);
		struct allocation *allocation = find_allocation(address, bytes);

		if (!allocation) {
			free_export(export);
			return NULL;
		}
		kref_get(&allocation->ref);
		export->pieces[export->count++] =
			(struct piece){ allocation, physical_address(allocation, address), bytes };
		address += bytes;
		size -= bytes;
	}
	return export;
}

int export_range(u64 address, u64 size)
{
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *buffer;
	int fd;

	if (refuse_export)
		return -EOPNOTSUPP;
	if (!size || !PAGE_ALIGNED(address | size) || size > SIM_GPU_FRAMES * SIM_GPU_PAGE)
		return -EINVAL;
	info.exp_name = "nv_dmabuf";
	info.ops = &operations;
	info.size = size;
	info.flags = O_RDWR;
	info.priv = hold(address, size);
	if (!info.priv)
		return -EINVAL;
	buffer = dma_buf_export(&info);
	if (IS_ERR(buffer)) {
		free_export(info.priv);
		return PTR_ERR(buffer);
	}
	exports++;
	dma_bufs++;
	fd = dma_buf_fd(buffer, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(buffer);
	return fd;
}

int import_dma_buf(int fd)
{
	struct dma_buf *buffer = dma_buf_get(fd);
	struct dma_buf_attachment *attachment;
	struct pci_dev *gpu;

	if (IS_ERR(buffer))
		return PTR_ERR(buffer);
	sim_pause("gpu-importing");
	gpu = sim_get_gpu();
	attachment = dma_buf_attach(buffer, &gpu->dev);
	if (!IS_ERR(attachment))
		dma_buf_detach(buffer, attachment);
	pci_dev_put(gpu);
	dma_buf_put(buffer);
	return PTR_ERR_OR_ZERO(attachment);
}
