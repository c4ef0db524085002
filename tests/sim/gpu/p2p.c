// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * nv-p2p's pins, as declared by NVIDIA's own header. Where the real driver
 * would shrug or crash, this one reports a violation.
 */
#include <linux/module.h>
#include <linux/poison.h>
#include <linux/slab.h>

#include "p2p.h"

/* 0 frees tables at once, which lets KASAN watch them. */
KNOB(reuse_tables, 1);
/* Frees come at any moment, so a table may end just as a call with it begins. */
KNOB(racy, 0);

/* What the tables say of themselves */
KNOB(table_version, NVIDIA_P2P_PAGE_TABLE_VERSION);
KNOB(table_page_size, NVIDIA_P2P_PAGE_SIZE_64KB);
KNOB(table_entries_short, 0);

static LIST_HEAD(all_pins);
DEFINE_MUTEX(mappings_lock);
/* The last pin to end, poisoned. The next get takes its address. */
static struct pin *spare;
static u8 gpu_uuid[16] = { [0 ... 15] = 0x5a };

phys_addr_t page_address_of(const struct pin *pin, u64 page)
{
	return physical_address(pin->allocation, pin->address + page * SIM_GPU_PAGE);
}

static void free_pin(struct pin *pin)
{
	kvfree(pin->page_array);
	kvfree(pin->table.pages);
	memset(pin, POISON_FREE, sizeof(*pin));
	kfree(reuse_tables ? xchg(&spare, pin) : pin);
}

int p2p_init(void)
{
	return 0;
}

void p2p_exit(void)
{
	kfree(xchg(&spare, NULL));
}

static void end_pin(struct pin *pin)
{
	mutex_lock(&mappings_lock);
	end_mappings(pin);
	list_del(&pin->node);
	mutex_unlock(&mappings_lock);

	counters.pins--;
	counters.pinned_pages -= pin->pages;
	put_allocation(pin->allocation);
	free_pin(pin);
}

struct pin *find_pin(struct nvidia_p2p_page_table *table)
{
	struct pin *pin;

	list_for_each_entry(pin, &all_pins, node)
		if (&pin->table == table)
			return pin;
	return NULL;
}

bool passed_too_late(struct nvidia_p2p_page_table *table, const char *call)
{
	guard(mutex)(&mappings_lock);
	return violated(!racy && !find_pin(table), "%s of a table that is not live", call);
}

void revoke_callback_pins(struct allocation *allocation)
{
	struct pin *pin, *next;

	list_for_each_entry_safe(pin, next, &all_pins, node) {
		if (pin->allocation == allocation && pin->callback) {
			pin->callback(pin->data);
			sim_pause("callback-done");
			end_pin(pin);
		}
	}
}

void end_leftover_pins(void)
{
	struct pin *pin, *next;

	list_for_each_entry_safe(pin, next, &all_pins, node)
		end_pin(pin);
}

static bool list_pages(struct pin *pin)
{
	pin->page_array = kvcalloc(pin->pages, sizeof(*pin->page_array), GFP_KERNEL);
	for (u64 page = 0; pin->page_array && page < pin->pages; page++) {
		pin->page_array[page].physical_address = page_address_of(pin, page);
		pin->table.pages[page] = &pin->page_array[page];
	}
	return pin->page_array;
}

static int make_pin(struct pin *pin, u64 address, u64 length)
{
	if (violated(!length || !IS_ALIGNED(address | length, SIM_GPU_PAGE) ||
		     address + length - 1 < address, "get of %#llx bytes at %#llx", length, address))
		return -EINVAL;
	pin->allocation = find_pinnable(address, length);
	if (!pin->allocation)
		return -EINVAL;
	if (knobs.refuse_persistent && !pin->callback)
		return -ENOTSUPP;
	pin->address = address;
	pin->pages = length / SIM_GPU_PAGE;
	if (counters.pinned_pages + pin->pages > knobs.bar1_pages)
		return -ENOMEM;

	pin->table.pages = kvcalloc(pin->pages, sizeof(*pin->table.pages), GFP_KERNEL);
	if (!pin->table.pages || !list_pages(pin))
		return -ENOMEM;
	pin->table.version = table_version;
	pin->table.page_size = table_page_size;
	pin->table.entries = pin->pages - table_entries_short;
	pin->table.gpu_uuid = gpu_uuid;
	return injected(knobs.fail_get);
}

static int get(u64 address, u64 length, struct nvidia_p2p_page_table **out,
	       void (*callback)(void *data), void *data)
{
	struct pin *pin = xchg(&spare, NULL) ?: kmalloc(sizeof(*pin), GFP_KERNEL);
	int error;

	if (!pin)
		return -ENOMEM;
	*pin = (struct pin){ .callback = callback, .data = data };
	*out = &pin->table; /* and so dangles after a failure, as the real one does */
	if (!driver_lock()) {
		free_pin(pin);
		return -EIO;
	}
	counters.gets++;
	counters.pages_asked += length / SIM_GPU_PAGE;
	error = make_pin(pin, address, length);
	if (error) {
		free_pin(pin);
	} else {
		INIT_LIST_HEAD(&pin->mappings);
		kref_get(&pin->allocation->ref);
		if (!callback)
			get_gpu();
		counters.pins++;
		counters.pinned_pages += pin->pages;
		counters.pages_got += pin->pages;
		mutex_lock(&mappings_lock);
		list_add(&pin->node, &all_pins);
		mutex_unlock(&mappings_lock);
	}
	driver_unlock();
	if (!error)
		sim_pause("get-done");
	return error;
}

static int put(u64 address, struct nvidia_p2p_page_table *table, bool persistent)
{
	struct pin *pin;
	int error;

	if (passed_too_late(table, "put"))
		return 0;
	sim_pause("put-begun");
	if (!driver_lock())
		return -EIO;
	counters.puts++;
	error = injected(knobs.fail_put);
	pin = find_pin(table);
	/* The real driver looks for a callback pin only among the caller's own. */
	if (pin && !persistent && pin->allocation->tgid != current->tgid)
		pin = NULL;
	violated(pin && pin->put_failed, "a persistent put was repeated");
	if (error) {
		/* The pin is as it was. */
		if (pin)
			pin->put_failed = persistent;
	} else if (!pin) {
		/* A callback pin may have lost the race with a free, and the caller is not told. */
		violated(persistent, "put of an unknown persistent pin");
	} else if (violated(persistent == !!pin->callback, "put of the wrong kind") ||
		   violated(address != pin->address, "put with the wrong address")) {
		error = -EINVAL;
	} else {
		end_pin(pin);
	}
	/* The open driver does this whatever became of the pin. */
	if (persistent)
		put_gpu();
	driver_unlock();
	return error;
}

int nvidia_p2p_get_pages(u64 token, u32 va_space, u64 address, u64 length,
			 struct nvidia_p2p_page_table **out,
			 void (*callback)(void *data), void *data)
{
	if (violated(token || va_space || !callback, "get with a token, or with no callback"))
		return -EINVAL;
	return get(address, length, out, callback, data);
}
NV_EXPORT(nvidia_p2p_get_pages);

int nvidia_p2p_put_pages(u64 token, u32 va_space, u64 address, struct nvidia_p2p_page_table *table)
{
	if (violated(token || va_space, "put with a token"))
		return -EINVAL;
	return put(address, table, false);
}
NV_EXPORT(nvidia_p2p_put_pages);

#ifdef NVIDIA_P2P_CAP_GET_PAGES_PERSISTENT_API
int nvidia_p2p_get_pages_persistent(u64 address, u64 length, struct nvidia_p2p_page_table **out,
				    u32 flags)
{
	if (violated(flags, "get with flags"))
		return -EINVAL;
	return get(address, length, out, NULL, NULL);
}
NV_EXPORT(nvidia_p2p_get_pages_persistent);

int nvidia_p2p_put_pages_persistent(u64 address, struct nvidia_p2p_page_table *table, u32 flags)
{
	if (violated(flags, "put with flags"))
		return -EINVAL;
	return put(address, table, true);
}
NV_EXPORT(nvidia_p2p_put_pages_persistent);
#endif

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
