// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * PCI devices and their DMA. Nothing here is GPL-only, which rules out
 * pci_find_ext_capability(), the IOMMU API and the P2PDMA library.
 */
#include <linux/dma-mapping.h>
#include <linux/io.h>
#include <linux/mm.h>
#include <linux/pci.h>

#ifdef CONFIG_ARM64
#include <asm/virt.h>
#endif

#include "bindings.h"

struct pci_dev *rs_pci_get(struct device *device)
{
	return device && dev_is_pci(device) ? pci_dev_get(to_pci_dev(device)) : NULL;
}

struct pci_dev *rs_pci_get_next(struct pci_dev *pdev)
{
	return pci_get_device(PCI_ANY_ID, PCI_ANY_ID, pdev);
}

struct pci_dev *rs_pci_get_upstream_bridge(struct pci_dev *pdev)
{
	return pci_dev_get(pci_upstream_bridge(pdev));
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

bool rs_pci_memory_bar(struct pci_dev *pdev, unsigned int nth, struct rs_pci_bar *result)
{
	int bar;

	for (bar = PCI_STD_RESOURCES; bar <= PCI_STD_RESOURCE_END; bar++) {
		if (!(pci_resource_flags(pdev, bar) & IORESOURCE_MEM) || nth--)
			continue;
		result->start = pci_resource_start(pdev, bar);
		result->len = pci_resource_len(pdev, bar);
		result->bus_address = pci_bus_address(pdev, bar);
		return pdev->resource[bar].parent;
	}
	return false;
}

bool rs_pci_has_ats_enabled(struct pci_dev *pdev)
{
	return pdev->ats_enabled;
}

int rs_pci_config_size(struct pci_dev *pdev)
{
	return pdev->cfg_size;
}

u32 rs_pci_read_config(struct pci_dev *pdev, u16 offset)
{
	u32 value;

	return pci_read_config_dword(pdev, offset, &value) ? U32_MAX : value;
}

bool rs_may_be_guest(void)
{
#ifdef CONFIG_ARM64
	return !is_kernel_in_hyp_mode();
#else
	return boot_cpu_has(X86_FEATURE_HYPERVISOR);
#endif
}

bool rs_has_struct_page(u64 physical)
{
	/* pfn_valid() is inline, and on some preemptible kernels calls a GPL-only function. */
	return virt_addr_valid(phys_to_virt(physical));
}

/* No CPU cache holds a BAR, and a coherent GPU keeps the caches right by itself. */
#define ATTRIBUTES DMA_ATTR_SKIP_CPU_SYNC

int rs_dma_map(struct pci_dev *pdev, bool is_ram, u64 physical, unsigned int len, u64 *address)
{
	if (is_ram)
		*address = dma_map_page_attrs(&pdev->dev, pfn_to_page(PHYS_PFN(physical)), 0, len,
					      DMA_BIDIRECTIONAL, ATTRIBUTES);
	else
		*address = dma_map_resource(&pdev->dev, physical, len, DMA_BIDIRECTIONAL, ATTRIBUTES);
	return dma_mapping_error(&pdev->dev, *address) ? -ENOMEM : 0;
}

void rs_dma_unmap(struct pci_dev *pdev, bool is_ram, u64 address, unsigned int len)
{
	if (is_ram)
		dma_unmap_page_attrs(&pdev->dev, address, len, DMA_BIDIRECTIONAL, ATTRIBUTES);
	else
		dma_unmap_resource(&pdev->dev, address, len, DMA_BIDIRECTIONAL, ATTRIBUTES);
}
