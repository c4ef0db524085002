// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * nv-p2p's DMA mappings, made with the kernel's real DMA API. Driver 615 does
 * that, as every driver does before Linux 6.12.
 */
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/poison.h>
#include <linux/slab.h>

#include "p2p.h"

/* As drivers up to 595 from Linux 6.12. Set it only while nothing is mapped. */
KNOB(skip_iommu, 0);
KNOB(fail_unmap, 0);
/* The real driver maps page by page. With this, each run is mapped whole. */
KNOB(map_runs, 0);
/* The one NIC stands for several, so DMA-API debugging is not to mind a page that is mapped twice. */
KNOB(several_nics, 0);

KNOB(mapping_version, NVIDIA_P2P_DMA_MAPPING_VERSION);
KNOB(mapping_page_size, NVIDIA_P2P_PAGE_SIZE_64KB);
KNOB(mapping_entries_short, 0);
KNOB(mapping_skew, 0); /* bytes added to each DMA address */

struct mapping {
	struct nvidia_p2p_dma_mapping public;
	struct list_head node;
	struct pci_dev *device;
	bool whole_runs;
	u64 *addresses; /* the true ones, which the caller cannot spoil */
};

int map_for_peer(struct device *peer, phys_addr_t address, size_t size, dma_addr_t *result)
{
	*result = skip_iommu ? address : dma_map_resource(peer, address, size, DMA_BIDIRECTIONAL,
							  several_nics ? DMA_ATTR_SKIP_CPU_SYNC : 0);
	return skip_iommu ? 0 : dma_mapping_error(peer, *result);
}

void unmap_for_peer(struct device *peer, dma_addr_t address, size_t size)
{
	if (!skip_iommu)
		dma_unmap_resource(peer, address, size, DMA_BIDIRECTIONAL, 0);
}

/* How many pages from this one on make up one DMA mapping */
static u64 stride(const struct pin *pin, const struct mapping *mapping, u64 page)
{
	u64 count = 1;

	while (mapping->whole_runs && page + count < pin->pages &&
	       page_address_of(pin, page + count) ==
	       page_address_of(pin, page) + count * SIM_GPU_PAGE)
		count++;
	return count;
}

static void free_mapping(struct pin *pin, struct mapping *mapping, u64 pages_mapped)
{
	for (u64 page = 0, count; page < pages_mapped; page += count) {
		count = stride(pin, mapping, page);
		unmap_for_peer(&mapping->device->dev, mapping->addresses[page], count * SIM_GPU_PAGE);
	}
	kvfree(mapping->addresses);
	kvfree(mapping->public.dma_addresses);
	memset(mapping, POISON_FREE, sizeof(*mapping));
	kfree(mapping);
}

static void end_mapping(struct pin *pin, struct mapping *mapping)
{
	list_del(&mapping->node);
	free_mapping(pin, mapping, pin->pages);
	counters.mappings--;
}

void end_mappings(struct pin *pin)
{
	struct mapping *mapping, *next;

	list_for_each_entry_safe(mapping, next, &pin->mappings, node)
		end_mapping(pin, mapping);
}

static int map(struct pin *pin, struct pci_dev *device, struct nvidia_p2p_dma_mapping **out)
{
	struct mapping *mapping = kzalloc(sizeof(*mapping), GFP_KERNEL);
	u64 page = 0;

	if (!mapping)
		return -ENOMEM;
	mapping->device = device;
	mapping->whole_runs = map_runs;
	mapping->addresses = kvcalloc(pin->pages, sizeof(u64), GFP_KERNEL);
	mapping->public.dma_addresses = kvcalloc(pin->pages, sizeof(u64), GFP_KERNEL);

	while (mapping->addresses && mapping->public.dma_addresses && page < pin->pages) {
		u64 count = stride(pin, mapping, page);
		dma_addr_t address;

		if (map_for_peer(&device->dev, page_address_of(pin, page), count * SIM_GPU_PAGE,
				 &address))
			break;
		for (; count; count--, page++, address += SIM_GPU_PAGE) {
			mapping->addresses[page] = address;
			mapping->public.dma_addresses[page] = address + mapping_skew;
		}
	}
	if (page < pin->pages) {
		free_mapping(pin, mapping, page);
		return -EIO;
	}

	mapping->public.version = mapping_version;
	mapping->public.page_size_type = mapping_page_size;
	mapping->public.entries = pin->pages - mapping_entries_short;
	mapping->public.pci_dev = device;
	mutex_lock(&mappings_lock);
	list_add(&mapping->node, &pin->mappings);
	counters.mappings++;
	mutex_unlock(&mappings_lock);
	*out = &mapping->public;
	return 0;
}

int nvidia_p2p_dma_map_pages(struct pci_dev *device, struct nvidia_p2p_page_table *table,
			     struct nvidia_p2p_dma_mapping **out)
{
	struct pin *pin;
	int error;

	if (violated(device != sim_nic, "map for something that is not the NIC's pci_dev") ||
	    passed_too_late(table, "map"))
		return -EINVAL;
	sim_pause("map-begun");
	if (!driver_lock())
		return -EIO;
	counters.maps++;
	pin = find_pin(table);
	/* Any task may map a persistent pin. */
	if (pin && (!pin->callback || pin->allocation->tgid == current->tgid)) {
		error = injected(knobs.fail_map) ?: map(pin, device, out);
	} else {
		violation("a table was freed during its map, which the real driver would go on using");
		error = -EINVAL;
	}
	driver_unlock();
	sim_pause("map-done");
	return error;
}
NV_EXPORT(nvidia_p2p_dma_map_pages);

static int unmap(struct pin *pin, struct pci_dev *device, struct nvidia_p2p_dma_mapping *public)
{
	struct mapping *mapping;

	if (violated(!pin, "unmap with a table that is not live"))
		return -EINVAL;
	list_for_each_entry(mapping, &pin->mappings, node) {
		if (&mapping->public != public)
			continue;
		if (violated(mapping->device != device, "unmap for another device"))
			return -EINVAL;
		end_mapping(pin, mapping);
		return 0;
	}
	violation("unmap of a mapping that is not live");
	return 0;
}

int nvidia_p2p_dma_unmap_pages(struct pci_dev *device, struct nvidia_p2p_page_table *table,
			       struct nvidia_p2p_dma_mapping *public)
{
	int error;

	sim_pause("unmap-begun");
	mutex_lock(&mappings_lock);
	counters.unmaps++;
	error = injected(fail_unmap) ?: unmap(find_pin(table), device, public);
	mutex_unlock(&mappings_lock);
	return error;
}
NV_EXPORT(nvidia_p2p_dma_unmap_pages);
