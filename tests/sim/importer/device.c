// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * /dev/sim_importer, by which a test plays an importer of dma-bufs.
 */
#include <linux/dma-buf.h>
#include <linux/dma-resv.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>
#include <rdma/ib_umem.h>

#include "importer.h"

SIM_IMPORT_DMA_BUF;

struct held {
	struct ib_umem *umem;
	struct dma_buf *buffer;
	struct dma_buf_attachment *attachment;
};

static struct miscdevice importer_device;

static u64 dma_address_at(struct ib_umem *umem, u64 offset)
{
	struct scatterlist *entry;
	int i;

	for_each_sgtable_dma_sg(&umem->sgt_append.sgt, entry, i) {
		if (offset < sg_dma_len(entry))
			return sg_dma_address(entry) + offset;
		offset -= sg_dma_len(entry);
	}
	return 0;
}

static int copy(struct ib_umem *umem, const struct sim_importer_request *request, bool write)
{
	for (u64 done = 0, bytes; done < request->size; done += bytes) {
		u64 address = dma_address_at(umem, request->offset + done);

		bytes = min_t(u64, request->size - done, PAGE_SIZE - offset_in_page(address));
		if (sim_dma_copy(address, request->data + done, bytes, write))
			return -EFAULT;
	}
	return 0;
}

/* Spoils a first table, and reports a second that was mapped meanwhile. */
static long map_twice(struct dma_buf_attachment *attachment, struct sim_segment *out, u64 capacity)
{
	struct sg_table *first = dma_buf_map_attachment(attachment, DMA_BIDIRECTIONAL), *second;
	struct scatterlist *entry;
	long result;
	int i;

	if (IS_ERR(first))
		return PTR_ERR(first);
	sg_dma_address(first->sgl)++;
	second = dma_buf_map_attachment(attachment, DMA_BIDIRECTIONAL);
	result = PTR_ERR_OR_ZERO(second);
	if (!result) {
		result = second->nents;
		for_each_sgtable_dma_sg(second, entry, i)
			if (i < capacity)
				out[i] = (struct sim_segment){ sg_dma_address(entry),
							       sg_dma_len(entry) };
		violated(!PAGE_ALIGNED(sg_dma_address(second->sgl)), "two maps share a table");
		dma_buf_unmap_attachment(attachment, second, DMA_BIDIRECTIONAL);
	}
	sg_dma_address(first->sgl)--;
	dma_buf_unmap_attachment(attachment, first, DMA_BIDIRECTIONAL);
	return result;
}

static long attach(struct held *held, const struct sim_importer_request *request)
{
	static const struct dma_buf_attach_ops operations[] = {
		{ .move_notify = moved, .allow_peer2peer = true },
		{ .move_notify = moved },
	};
	struct device *device = request->device == SIM_DEVICE_PCI ? &sim_nic->dev :
								    importer_device.this_device;
	struct sim_segment segments[16] = {};
	u64 capacity = min_t(u64, request->size, ARRAY_SIZE(segments));
	long result;

	held->buffer = dma_buf_get(request->fd);
	if (IS_ERR(held->buffer))
		return PTR_ERR(held->buffer);
	held->attachment = dma_buf_dynamic_attach(held->buffer, device,
						  &operations[!!request->no_peer_to_peer], NULL);
	if (IS_ERR(held->attachment))
		return PTR_ERR(held->attachment);
	dma_resv_lock(held->buffer->resv, NULL);
	result = map_twice(held->attachment, segments, capacity);
	dma_resv_unlock(held->buffer->resv);
	if (copy_to_user(u64_to_user_ptr(request->data), segments, capacity * sizeof(*segments)))
		return -EFAULT;
	return result;
}

static long importer_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct held *held = file->private_data;
	struct sim_importer_request request;

	if (copy_from_user(&request, (void __user *)argument, sizeof(request)))
		return -EFAULT;
	if (command == SIM_IMPORTER_IMPORT && !held->umem) {
		held->umem = sim_import(request.fd, request.offset, request.size);
		return PTR_ERR_OR_ZERO(held->umem);
	}
	if (command == SIM_IMPORTER_ATTACH && !held->buffer)
		return attach(held, &request);
	if ((command == SIM_IMPORTER_READ || command == SIM_IMPORTER_WRITE) &&
	    !IS_ERR_OR_NULL(held->umem))
		return copy(held->umem, &request, command == SIM_IMPORTER_WRITE);
	return -ENOTTY;
}

static int importer_open(struct inode *inode, struct file *file)
{
	file->private_data = kzalloc(sizeof(struct held), GFP_KERNEL);
	return file->private_data ? 0 : -ENOMEM;
}

static int importer_release(struct inode *inode, struct file *file)
{
	struct held *held = file->private_data;

	if (!IS_ERR_OR_NULL(held->umem))
		ib_umem_release(held->umem);
	if (!IS_ERR_OR_NULL(held->attachment))
		dma_buf_detach(held->buffer, held->attachment);
	if (!IS_ERR_OR_NULL(held->buffer))
		dma_buf_put(held->buffer);
	kfree(held);
	return 0;
}

static const struct file_operations importer_operations = {
	.owner = THIS_MODULE,
	.open = importer_open,
	.unlocked_ioctl = importer_ioctl,
	.release = importer_release,
};

static struct miscdevice importer_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "sim_importer",
	.fops = &importer_operations,
	.mode = 0666,
};
module_misc_device(importer_device);

MODULE_DESCRIPTION("An importer of dma-bufs, for testing rs_peermem");
MODULE_LICENSE("Dual MIT/GPL");
