/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * Gives soft-RoCE what a hardware NIC has: it asks the peer-memory core about
 * memory that is not the host's, imports dma-bufs, and reaches both by DMA address.
 */
#ifndef SIM_NIC_HOOKS_H
#define SIM_NIC_HOOKS_H

/* First, so that the renaming below misses the declarations. */
#include "rxe/rxe.h"
#include <linux/highmem.h>
#include <linux/libnvdimm.h>

int stock_mr_init_user(struct rxe_dev *rxe, u64 start, u64 length, int access, struct rxe_mr *mr);
struct ib_umem *sim_umem_get(struct ib_device *device, unsigned long address, size_t size,
			     int access);
int sim_register_device(struct ib_device *device, const char *name, struct device *dma_device);
void sim_umem_release(struct ib_umem *umem);
struct page *sim_iter_page(struct sg_page_iter *iter);
void *sim_kmap(struct page *page);
void sim_kunmap(void *address);

#ifdef SIM_REDIRECT_VERBS
#define ib_register_device sim_register_device
#endif

#ifdef SIM_REDIRECT_MR
#define rxe_mr_init_user stock_mr_init_user
#define ib_umem_get sim_umem_get
#define ib_umem_get_va sim_umem_get
#define ib_umem_release sim_umem_release
#define sg_page_iter_page sim_iter_page
#define kmap_local_page sim_kmap
#undef kunmap_local
#define kunmap_local sim_kunmap

/* With kmalloc, the array of pages would limit a region to 1 GiB. */
#undef kcalloc
#define kcalloc kvcalloc
#undef kzalloc_objs
#define kzalloc_objs kvzalloc_objs
#define kfree kvfree
#endif

#endif
