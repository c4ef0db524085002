// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * nv-p2p, as declared by NVIDIA's own header. Where the real driver would
 * shrug or crash, this one reports a violation.
 */
#include <linux/dma-mapping.h>
#include <linux/module.h>
#include <linux/poison.h>
#include <linux/slab.h>

#include "gpu.h"
#include "nv-p2p.h"

#ifdef SIM_PROPRIETARY
#define NV_EXPORT EXPORT_SYMBOL
#else
#define NV_EXPORT EXPORT_SYMBOL_GPL
#endif

#define COUNTER(name) static unsigned long name; module_param(name, ulong, 0444)
#define KNOB(name, value) static int name = value; module_param(name, int, 0644)

/* Calls so far */
COUNTER(gets);
COUNTER(maps);
COUNTER(unmaps);
COUNTER(puts);
/* Held now */
COUNTER(pins);
COUNTER(mappings);
COUNTER(pinned_pages);
/* Persistent pins that a real driver would now hold for ever */
COUNTER(lost_pins);

/* An errno for the next fail_count calls of its kind */
KNOB(fail_get, 0);
KNOB(fail_map, 0);
KNOB(fail_unmap, 0);
KNOB(fail_put, 0);
KNOB(fail_count, INT_MAX);

KNOB(bar1_pages, INT_MAX);
/* The real driver maps page by page. With this, each run is mapped whole. */
KNOB(map_runs, 0);

/* What the tables say of themselves */
KNOB(table_version, NVIDIA_P2P_PAGE_TABLE_VERSION);
KNOB(table_page_size, NVIDIA_P2P_PAGE_SIZE_64KB);
KNOB(table_entries_short, 0);
KNOB(mapping_version, NVIDIA_P2P_DMA_MAPPING_VERSION);
KNOB(mapping_page_size, NVIDIA_P2P_PAGE_SIZE_64KB);
KNOB(mapping_entries_short, 0);
KNOB(mapping_skew, 0); /* bytes added to each DMA address */

struct pin {
	struct nvidia_p2p_page_table table;
	struct list_head node;
	struct list_head mappings;
	struct allocation *allocation;
	u64 address;
	u64 pages;
	void (*callback)(void *data); /* NULL for a persistent pin */
	void *data;
	struct nvidia_p2p_page *page_array;
};

struct mapping {
	struct nvidia_p2p_dma_mapping public;
	struct list_head node;
	struct pci_dev *device;
	bool whole_runs;
	u64 *addresses; /* the true ones, which the caller cannot spoil */
};

static LIST_HEAD(all_pins);
/* Covers each pin's mappings, as an unmap does not take the driver's lock. */
static DEFINE_MUTEX(mappings_lock);
static u8 gpu_uuid[NVIDIA_P2P_GPU_UUID_LEN];

static int injected(int errno)
{
	return errno && fail_count-- > 0 ? -errno : 0;
}

static phys_addr_t page_address_of(const struct pin *pin, u64 page)
{
	return physical_address(pin->allocation, pin->address + page * SIM_GPU_PAGE);
}

/* How many pages from this one on make up one DMA mapping */
static u64 stride(const struct pin *pin, const struct mapping *mapping, u64 page)
{
	u64 count = 1;

	while (mapping->whole_runs && page + count < pin->pages &&
	       page_address_of(pin, page + count) == page_address_of(pin, page) + count * SIM_GPU_PAGE)
		count++;
	return count;
}

static void free_mapping(struct pin *pin, struct mapping *mapping, u64 pages_mapped)
{
	for (u64 page = 0, count; page < pages_mapped; page += count) {
		count = stride(pin, mapping, page);
		dma_unmap_resource(&mapping->device->dev, mapping->addresses[page],
				   count * SIM_GPU_PAGE, DMA_BIDIRECTIONAL, 0);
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
	mappings--;
}

static void free_pin(struct pin *pin)
{
	kvfree(pin->page_array);
	kvfree(pin->table.pages);
	memset(pin, POISON_FREE, sizeof(*pin));
	kfree(pin);
}

static void end_pin(struct pin *pin)
{
	struct mapping *mapping, *next;

	mutex_lock(&mappings_lock);
	list_for_each_entry_safe(mapping, next, &pin->mappings, node)
		end_mapping(pin, mapping);
	list_del(&pin->node);
	mutex_unlock(&mappings_lock);

	pins--;
	pinned_pages -= pin->pages;
	put_allocation(pin->allocation);
	free_pin(pin);
}

/* Needs either lock. */
static struct pin *find_pin(struct nvidia_p2p_page_table *table)
{
	struct pin *pin;

	list_for_each_entry(pin, &all_pins, node)
		if (&pin->table == table)
			return pin;
	return NULL;
}

void revoke_callback_pins(struct allocation *allocation)
{
	struct pin *pin, *next;

	list_for_each_entry_safe(pin, next, &all_pins, node) {
		if (pin->allocation == allocation && pin->callback) {
			pin->callback(pin->data);
			end_pin(pin);
		}
	}
}

static int make_pin(struct pin *pin, u64 address, u64 length)
{
	if (violated(!length || !IS_ALIGNED(address | length, SIM_GPU_PAGE) ||
		     address + length < address, "get of %#llx bytes at %#llx", length, address))
		return -EINVAL;
	pin->allocation = find_allocation(address, length);
	if (!pin->allocation)
		return -EINVAL;
	pin->address = address;
	pin->pages = length / SIM_GPU_PAGE;
	if (pinned_pages + pin->pages > bar1_pages)
		return -ENOMEM;

	pin->page_array = kvcalloc(pin->pages, sizeof(*pin->page_array), GFP_KERNEL);
	pin->table.pages = kvcalloc(pin->pages, sizeof(*pin->table.pages), GFP_KERNEL);
	if (!pin->page_array || !pin->table.pages)
		return -ENOMEM;
	for (u64 page = 0; page < pin->pages; page++) {
		pin->page_array[page].physical_address = page_address_of(pin, page);
		pin->table.pages[page] = &pin->page_array[page];
	}
	pin->table.version = table_version;
	pin->table.page_size = table_page_size;
	pin->table.entries = pin->pages - table_entries_short;
	pin->table.gpu_uuid = gpu_uuid;
	return injected(fail_get);
}

static int get(u64 address, u64 length, struct nvidia_p2p_page_table **out,
	       void (*callback)(void *data), void *data)
{
	struct pin *pin = kzalloc(sizeof(*pin), GFP_KERNEL);
	int error;

	if (!pin)
		return -ENOMEM;
	*out = &pin->table; /* and so dangles after a failure, as the real one does */
	if (!driver_lock()) {
		free_pin(pin);
		return -EIO;
	}
	gets++;
	error = make_pin(pin, address, length);
	if (error) {
		free_pin(pin);
	} else {
		pin->callback = callback;
		pin->data = data;
		INIT_LIST_HEAD(&pin->mappings);
		kref_get(&pin->allocation->ref);
		pins++;
		pinned_pages += pin->pages;
		mutex_lock(&mappings_lock);
		list_add(&pin->node, &all_pins);
		mutex_unlock(&mappings_lock);
	}
	driver_unlock();
	return error;
}

static int put(u64 address, struct nvidia_p2p_page_table *table, bool persistent)
{
	struct pin *pin;
	int error;

	if (!driver_lock())
		return -EIO;
	puts++;
	error = injected(fail_put);
	pin = find_pin(table);
	if (error == -ENOMEM || (error && !persistent)) {
		/* The pin is as it was. */
	} else if (error && pin) {
		/* It has let go of the GPU, so another put is a violation. */
		lost_pins++;
		end_pin(pin);
	} else if (!pin) {
		/* A callback pin may have lost the race with a free, and the caller is not told. */
		violated(persistent, "put of an unknown persistent pin");
	} else if (violated(persistent == !!pin->callback, "put of the wrong kind") ||
		   violated(address != pin->address, "put with the wrong address")) {
		error = -EINVAL;
	} else if (persistent || pin->allocation->tgid == current->tgid) {
		end_pin(pin);
	}
	driver_unlock();
	return error;
}

int nvidia_p2p_get_pages(u64 token, u32 va_space, u64 address, u64 length,
			 struct nvidia_p2p_page_table **out, void (*callback)(void *data), void *data)
{
	if (violated(token || va_space || !callback, "get with a token, or with no callback"))
		return -EINVAL;
	return get(address, length, out, callback, data);
}
NV_EXPORT(nvidia_p2p_get_pages);

int nvidia_p2p_get_pages_persistent(u64 address, u64 length, struct nvidia_p2p_page_table **out,
				    u32 flags)
{
	if (violated(flags, "get with flags"))
		return -EINVAL;
	return get(address, length, out, NULL, NULL);
}
NV_EXPORT(nvidia_p2p_get_pages_persistent);

int nvidia_p2p_put_pages(u64 token, u32 va_space, u64 address, struct nvidia_p2p_page_table *table)
{
	if (violated(token || va_space, "put with a token"))
		return -EINVAL;
	return put(address, table, false);
}
NV_EXPORT(nvidia_p2p_put_pages);

int nvidia_p2p_put_pages_persistent(u64 address, struct nvidia_p2p_page_table *table, u32 flags)
{
	if (violated(flags, "put with flags"))
		return -EINVAL;
	return put(address, table, true);
}
NV_EXPORT(nvidia_p2p_put_pages_persistent);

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
		dma_addr_t address = dma_map_resource(&device->dev, page_address_of(pin, page),
						      count * SIM_GPU_PAGE, DMA_BIDIRECTIONAL, 0);

		if (dma_mapping_error(&device->dev, address))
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
	mappings++;
	mutex_unlock(&mappings_lock);
	*out = &mapping->public;
	return 0;
}

int nvidia_p2p_dma_map_pages(struct pci_dev *device, struct nvidia_p2p_page_table *table,
			     struct nvidia_p2p_dma_mapping **out)
{
	struct pci_dev *nic = sim_get_nic();
	struct pin *pin;
	int error;

	pci_dev_put(nic);
	if (!driver_lock())
		return -EIO;
	maps++;
	pin = find_pin(table);
	if (violated(!pin, "map of a table that is not live") ||
	    violated(device != nic, "map for something that is not the NIC's pci_dev"))
		error = -EINVAL;
	else
		error = injected(fail_map) ?: map(pin, device, out);
	driver_unlock();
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

	mutex_lock(&mappings_lock);
	unmaps++;
	error = injected(fail_unmap) ?: unmap(find_pin(table), device, public);
	mutex_unlock(&mappings_lock);
	return error;
}
NV_EXPORT(nvidia_p2p_dma_unmap_pages);

/* The real driver does nothing in these two either. */
int nvidia_p2p_free_page_table(struct nvidia_p2p_page_table *table)
{
	return 0;
}
NV_EXPORT(nvidia_p2p_free_page_table);

int nvidia_p2p_free_dma_mapping(struct nvidia_p2p_dma_mapping *mapping)
{
	return 0;
}
NV_EXPORT(nvidia_p2p_free_dma_mapping);
