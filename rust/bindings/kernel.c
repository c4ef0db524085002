// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Small services of the kernel that every build uses.
 */
#include <linux/delay.h>
#include <linux/errno.h>
#include <linux/module.h>
#include <linux/pci.h>
#include <linux/scatterlist.h>
#include <linux/timekeeping.h>

#include "bindings.h"

#define SAME(name) (RS_##name == name)
_Static_assert(SAME(EPERM) && SAME(EIO) && SAME(E2BIG) && SAME(ENOMEM) && SAME(EFAULT) &&
	       SAME(ENODEV) && SAME(EINVAL) && SAME(EMFILE) && SAME(EPROTO) && SAME(EOVERFLOW) &&
	       SAME(EOPNOTSUPP) && SAME(ERESTARTSYS) && SAME(ENOTSUPP),
	       "this kernel's errnos are not those in bindings.h");

bool rs_try_module_get(void)
{
	return try_module_get(THIS_MODULE);
}

void rs_module_put(void)
{
	module_put(THIS_MODULE);
}

void rs_msleep(unsigned int milliseconds)
{
	msleep(milliseconds);
}

s64 rs_unix_time(void)
{
	struct timespec64 now;

	/* ktime_get_real_seconds() is GPL-only. */
	ktime_get_real_ts64(&now);
	return now.tv_sec;
}

struct pci_dev *rs_pci_get(struct device *device)
{
	return device && dev_is_pci(device) ? pci_dev_get(to_pci_dev(device)) : NULL;
}

void rs_pci_hold(struct pci_dev *pdev)
{
	pci_dev_get(pdev);
}

void rs_pci_put(struct pci_dev *pdev)
{
	pci_dev_put(pdev);
}

u64 rs_pci_address(struct pci_dev *pdev)
{
	return (u64)(u32)pci_domain_nr(pdev->bus) << 16 | PCI_DEVID(pdev->bus->number, pdev->devfn);
}

struct scatterlist *rs_sg_alloc(unsigned int count)
{
	struct sg_table table;

	return sg_alloc_table(&table, count, GFP_KERNEL) ? NULL : table.sgl;
}

void rs_sg_free(struct scatterlist *first, unsigned int count)
{
	struct sg_table table = { .sgl = first, .nents = count, .orig_nents = count };

	sg_free_table(&table);
}

struct scatterlist *rs_sg_set_dma(struct scatterlist *entry, u64 address, unsigned int len)
{
	entry->length = len;
	sg_dma_address(entry) = address;
	sg_dma_len(entry) = len;
	return sg_next(entry);
}
