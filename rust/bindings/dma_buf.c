// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The declarations and macros that only the dma-buf backend needs.
 */
#include <linux/dma-mapping.h>
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/sched/signal.h>
#include <linux/uaccess.h>

#include "dma_buf.h"

/* MODULE_IMPORT_NS() has had two spellings, both of which come to this. */
MODULE_INFO(import_ns, "DMA_BUF");

/* With no compat_ioctl, a 32-bit caller gets ENOTTY. CUDA has none. */
static const struct file_operations operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = rs_peermem_ioctl,
};

static struct miscdevice device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "rs_peermem",
	.fops = &operations,
	.mode = 0666,
};

int rs_copy_struct_from_user(void *to, size_t size, unsigned long from, size_t user_size)
{
	return copy_struct_from_user(to, size, (const void __user *)from, user_size);
}

void rs_device_deregister(void)
{
	misc_deregister(&device);
}

int rs_device_register(void)
{
	return misc_register(&device);
}

struct dma_buf *rs_dma_buf_export(const struct dma_buf_ops *ops, size_t size, void *priv)
{
	const struct dma_buf_export_info info = {
		.exp_name = "rs_peermem",
		.owner = THIS_MODULE,
		.ops = ops,
		.size = size,
		.flags = O_RDWR,
		.priv = priv,
	};
	struct dma_buf *buffer = dma_buf_export(&info);

	return IS_ERR(buffer) ? NULL : buffer;
}

void *rs_dma_buf_priv(const struct dma_buf *buffer)
{
	return buffer->priv;
}

unsigned int rs_max_segment_size(struct pci_dev *pdev)
{
	return dma_get_max_seg_size(&pdev->dev);
}

unsigned long rs_memlock_limit(void)
{
	return rlimit(RLIMIT_MEMLOCK);
}

s64 rs_pinned_vm_add(struct mm_struct *mm, s64 pages)
{
	return atomic64_add_return(pages, &mm->pinned_vm);
}
