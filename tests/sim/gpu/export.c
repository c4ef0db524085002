// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The open driver's dma-buf export, as far as libcuda's answers depend on it.
 * Nothing in the rig imports a dma-buf, so these cannot be mapped.
 */
#include <linux/dma-buf.h>
#include <linux/module.h>
#include <linux/version.h>

#include "gpu.h"

#if LINUX_VERSION_CODE >= KERNEL_VERSION(6, 13, 0)
MODULE_IMPORT_NS("DMA_BUF");
#else
MODULE_IMPORT_NS(DMA_BUF);
#endif

static struct sg_table *map(struct dma_buf_attachment *attachment, enum dma_data_direction dir)
{
	return ERR_PTR(-EOPNOTSUPP);
}

static void unmap(struct dma_buf_attachment *attachment, struct sg_table *table,
		  enum dma_data_direction dir)
{
}

static void release(struct dma_buf *buffer)
{
}

static const struct dma_buf_ops operations = {
	.map_dma_buf = map,
	.unmap_dma_buf = unmap,
	.release = release,
};

int export_range(u64 address, u64 size)
{
	DEFINE_DMA_BUF_EXPORT_INFO(info);
	struct dma_buf *buffer;
	int fd;

	if (!size || !PAGE_ALIGNED(address | size))
		return -EINVAL;
	for (u64 offset = 0; offset < size; offset += PAGE_SIZE)
		if (!find_allocation(address + offset, PAGE_SIZE))
			return -EINVAL;

	info.ops = &operations;
	info.size = size;
	info.flags = O_RDWR;
	info.priv = THIS_MODULE; /* must not be NULL */
	buffer = dma_buf_export(&info);
	if (IS_ERR(buffer))
		return PTR_ERR(buffer);
	fd = dma_buf_fd(buffer, O_CLOEXEC);
	if (fd < 0)
		dma_buf_put(buffer);
	return fd;
}
