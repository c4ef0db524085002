// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * /dev/rs_peermem and its dma-bufs.
 */
#include <linux/capability.h>
#include <linux/dma-buf.h>
#include <linux/dma-mapping.h>
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/rwsem.h>
#include <linux/sched/signal.h>
#include <linux/slab.h>
#include <linux/uaccess.h>

#include "bindings.h"
#include "rs_peermem.h"

/* MODULE_IMPORT_NS() has had two spellings, both of which come to this. */
MODULE_INFO(import_ns, "DMA_BUF");

#define SAME(field) \
	(offsetof(struct rs_export_request, field) == offsetof(struct rs_peermem_export, field))
_Static_assert(sizeof(struct rs_export_request) == sizeof(struct rs_peermem_export) &&
	       SAME(address) && SAME(length) && SAME(flags),
	       "bindings.h and rs_peermem.h disagree on the ioctl's argument");

/* Held for reading across each export, since an open file outlives misc_deregister(). */
static DECLARE_RWSEM(handler_lock);
static rs_export_handler export_handler;
static const void *export_data;

static long device_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	long result = -ENODEV;

	if ((command & ~IOCSIZE_MASK) != (RS_PEERMEM_EXPORT & ~IOCSIZE_MASK))
		return -ENOTTY;
	down_read(&handler_lock);
	if (export_handler)
		result = export_handler(export_data, argument, _IOC_SIZE(command));
	up_read(&handler_lock);
	return result;
}

/* With no compat_ioctl, a 32-bit caller gets ENOTTY. CUDA has none. */
static const struct file_operations device_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = device_ioctl,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "rs_peermem",
	.fops = &device_operations,
	.mode = 0666,
};

int rs_device_register(rs_export_handler handler, const void *data)
{
	int error;

	down_write(&handler_lock);
	error = export_handler ? -EBUSY : misc_register(&device);
	if (!error) {
		export_handler = handler;
		export_data = data;
	}
	up_write(&handler_lock);
	return error;
}

void rs_device_deregister(void)
{
	down_write(&handler_lock);
	misc_deregister(&device);
	export_handler = NULL;
	up_write(&handler_lock);
}

int rs_read_export_request(struct rs_export_request *request, unsigned long argument,
			   unsigned long size)
{
	return copy_struct_from_user(request, sizeof(*request), (const void __user *)argument, size);
}

static int attach(struct dma_buf *buffer, struct dma_buf_attachment *importer)
{
	const struct rs_buffer_ops *ops = buffer->priv;

	return ops->attach(ops, importer->dev, importer->peer2peer,
			   dma_get_max_seg_size(importer->dev), &importer->priv);
}

static void detach(struct dma_buf *buffer, struct dma_buf_attachment *importer)
{
	const struct rs_buffer_ops *ops = buffer->priv;

	ops->detach(ops, importer->priv);
}

/* The memory never moves. Without pin, some kernels hand one cached table to every map. */
static int pin(struct dma_buf_attachment *importer)
{
	return 0;
}

static void unpin(struct dma_buf_attachment *importer)
{
}

static struct sg_table *map(struct dma_buf_attachment *importer, enum dma_data_direction direction)
{
	const struct rs_buffer_ops *ops = importer->dmabuf->priv;

	return ops->map(importer->priv);
}

static void unmap(struct dma_buf_attachment *importer, struct sg_table *table,
		  enum dma_data_direction direction)
{
	sg_free_table(table);
	kvfree(table);
}

static void release(struct dma_buf *buffer)
{
	struct rs_buffer_ops *ops = buffer->priv;

	ops->release(ops);
}

static const struct dma_buf_ops buffer_operations = {
	.attach = attach,
	.detach = detach,
	.pin = pin,
	.unpin = unpin,
	.map_dma_buf = map,
	.unmap_dma_buf = unmap,
	.release = release,
};

struct dma_buf *rs_dma_buf_export(struct rs_buffer_ops *private, u64 size)
{
	const struct dma_buf_export_info info = {
		.exp_name = "rs_peermem",
		.owner = THIS_MODULE,
		.ops = &buffer_operations,
		.size = size,
		.flags = O_RDWR,
		.priv = private,
	};
	struct dma_buf *buffer = dma_buf_export(&info);

	return IS_ERR(buffer) ? NULL : buffer;
}

int rs_dma_buf_fd(struct dma_buf *buffer)
{
	return dma_buf_fd(buffer, O_CLOEXEC);
}

void rs_dma_buf_put(struct dma_buf *buffer)
{
	dma_buf_put(buffer);
}

struct sg_table *rs_sg_table_new(struct scatterlist *first, unsigned int count)
{
	struct sg_table *table = kvmalloc(sizeof(*table), GFP_KERNEL_ACCOUNT);

	if (table)
		*table = (struct sg_table){ .sgl = first, .nents = count, .orig_nents = count };
	return table;
}

bool rs_can_do_mlock(void)
{
	return can_do_mlock();
}

bool rs_has_ipc_lock(void)
{
	return capable(CAP_IPC_LOCK);
}

u64 rs_memlock_limit(void)
{
	return rlimit(RLIMIT_MEMLOCK);
}

s64 rs_pinned_vm_add(struct mm_struct *mm, s64 pages)
{
	return atomic64_add_return(pages, &mm->pinned_vm);
}
