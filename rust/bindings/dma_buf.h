/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the dma-buf backend may see of C.
 */
#include <linux/capability.h>
#include <linux/dma-buf.h>

#include "bindings.h"
#include "rs_peermem.h"

/* bindgen cannot evaluate these macros. */
static const unsigned int rs_export_command = RS_PEERMEM_EXPORT;
static const unsigned int rs_ioc_size_mask = IOCSIZE_MASK;
static const unsigned int rs_ioc_size_shift = IOCSIZE_SHIFT;

/* backend/dma_buf/device.rs */
long rs_peermem_ioctl(struct file *file, unsigned int command, unsigned long argument);

/* dma_buf.c */
int rs_copy_struct_from_user(void *to, size_t size, unsigned long from, size_t user_size);
void rs_device_deregister(void);
int rs_device_register(void);
struct dma_buf *rs_dma_buf_export(const struct dma_buf_ops *ops, size_t size, void *priv);
void *rs_dma_buf_priv(const struct dma_buf *buffer);
unsigned int rs_max_segment_size(struct pci_dev *pdev);
unsigned long rs_memlock_limit(void);
s64 rs_pinned_vm_add(struct mm_struct *mm, s64 pages);
