// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A model of what NVIDIA's resource manager (RM) does for nv-p2p.c. Each entry
 * point is one trip through the RM lock, and a pin's key is its table's address.
 */
#include "os-interface.h"
#include "nv-linux.h"

#include <linux/hashtable.h>

#include "gpu/gpu.h"

#define UUID_BYTES 16

struct rm_pin {
	struct list_head node;
	struct hlist_node by_table;
	void *table;
	struct allocation *allocation;
	u64 pages;
	bool persistent;
	/* Set by a second trip through the lock */
	void (*callback)(void *data);
	void *data;
};

static LIST_HEAD(rm_pins);
static DEFINE_HASHTABLE(pins_by_table, 12);

/* Pins whose memory was freed between rm_p2p_get_pages and rm_p2p_register_callback */
static LIST_HEAD(never_armed);
COUNTER(tables_lost);

/* Evaluates a status under the RM lock. */
#define locked(expression) ({				\
	NV_STATUS __status = NV_ERR_INVALID_STATE;	\
							\
	if (driver_lock()) {				\
		__status = (expression);		\
		driver_unlock();			\
	}						\
	__status;					\
})

/* The status that nv-p2p.c turns into the knob's errno */
static NV_STATUS injected_status(int errno)
{
	switch (-injected(errno)) {
	case 0:
		return NV_OK;
	case EINVAL:
		return NV_ERR_INVALID_ARGUMENT;
	case ENODEV:
		return NV_ERR_GPU_UUID_NOT_FOUND;
	case ENOMEM:
		return NV_ERR_NO_MEMORY;
	case ENOTSUPP:
		return NV_ERR_NOT_SUPPORTED;
	default:
		return NV_ERR_GENERIC;
	}
}

/* RM looks for a callback pin only among the caller's own. */
static struct rm_pin *find_pin(void *table, bool persistent)
{
	struct rm_pin *pin;

	hash_for_each_possible(pins_by_table, pin, by_table, (unsigned long)table)
		if (pin->table == table && pin->persistent == persistent &&
		    (persistent || pin->allocation->tgid == current->tgid))
			return pin;
	return NULL;
}

static void unpin(struct rm_pin *pin)
{
	list_del(&pin->node);
	hash_del(&pin->by_table);
	counters.pins--;
	counters.pinned_pages -= pin->pages;
	put_allocation(pin->allocation);
}

static void end_pin(struct rm_pin *pin)
{
	unpin(pin);
	kfree(pin);
}

/* nv-p2p.c's own callback calls the client's, and then frees the table. */
void revoke_callback_pins(struct allocation *allocation)
{
	struct rm_pin *pin, *next;

	list_for_each_entry_safe(pin, next, &rm_pins, node) {
		if (pin->allocation != allocation || pin->persistent)
			continue;
		if (pin->callback) {
			pin->callback(pin->data);
			sim_pause("callback-done");
			end_pin(pin);
		} else {
			unpin(pin);
			list_add(&pin->node, &never_armed);
		}
	}
}

void end_leftover_pins(void)
{
	struct rm_pin *pin, *next;

	list_for_each_entry_safe(pin, next, &rm_pins, node) {
		nv_p2p_free_platform_data(pin->table);
		end_pin(pin);
	}
}

static NV_STATUS new_uuid(NvU8 **uuid)
{
	NV_STATUS status = os_alloc_mem((void **)uuid, UUID_BYTES);

	if (status == NV_OK)
		memset(*uuid, 0x5a, UUID_BYTES);
	return status;
}

static NV_STATUS make_pin(u64 address, u64 length, u64 *physical, u32 *entries, void *table,
			  bool persistent)
{
	struct allocation *allocation = find_pinnable(address, length);
	u64 pages = length / SIM_GPU_PAGE;
	struct rm_pin *pin;
	NV_STATUS status;

	if (violated(!length || !IS_ALIGNED(address | length, SIM_GPU_PAGE),
		     "get of %#llx bytes at %#llx", length, address))
		return NV_ERR_INVALID_ARGUMENT;
	if (!allocation)
		return NV_ERR_OBJECT_NOT_FOUND;
	if (counters.pinned_pages + pages > knobs.bar1_pages)
		return NV_ERR_INSUFFICIENT_RESOURCES;
	status = injected_status(knobs.fail_get);
	if (status != NV_OK)
		return status;
	pin = kmalloc(sizeof(*pin), GFP_KERNEL);
	if (!pin)
		return NV_ERR_NO_MEMORY;

	*pin = (struct rm_pin){
		.table = table, .allocation = allocation, .pages = pages, .persistent = persistent,
	};
	kref_get(&allocation->ref);
	list_add(&pin->node, &rm_pins);
	hash_add(pins_by_table, &pin->by_table, (unsigned long)table);
	counters.pins++;
	counters.pinned_pages += pages;
	counters.pages_got += pages;
	for (u64 page = 0; page < pages; page++)
		physical[page] = physical_address(allocation, address + page * SIM_GPU_PAGE);
	*entries = pages;
	return NV_OK;
}

NV_STATUS NV_API_CALL rm_p2p_get_pages(nvidia_stack_t *stack, NvU64 token, NvU32 va_space,
				       NvU64 address, NvU64 length, NvU64 *physical,
				       NvU32 *write_mailboxes, NvU32 *read_mailboxes,
				       NvU32 *entries, NvU8 **uuid, void *table)
{
	NV_STATUS status = new_uuid(uuid);

	add_to(&counters.pages_asked, length / SIM_GPU_PAGE);
	if (status != NV_OK)
		return status;
	status = locked(make_pin(address, length, physical, entries, table, false));
	if (status != NV_OK)
		os_free_mem(*uuid);
	return status;
}

static NV_STATUS arm(struct rm_pin *pin, void (*callback)(void *data), void *data)
{
	if (!pin)
		return NV_ERR_OBJECT_NOT_FOUND;
	pin->callback = callback;
	pin->data = data;
	return NV_OK;
}

NV_STATUS NV_API_CALL rm_p2p_register_callback(nvidia_stack_t *stack, NvU64 token, NvU64 address,
					       NvU64 length, void *table,
					       void (*callback)(void *data), void *data)
{
	sim_pause("unarmed");
	return locked(arm(find_pin(table, false), callback, data));
}

NV_STATUS NV_API_CALL rm_p2p_get_gpu_info(nvidia_stack_t *stack, NvU64 address, NvU64 length,
					  NvU8 **uuid, void **gpu)
{
	add_to(&counters.pages_asked, length / SIM_GPU_PAGE);
	return locked(!find_pinnable(address, length) ? NV_ERR_OBJECT_NOT_FOUND :
		      knobs.refuse_persistent ? NV_ERR_NOT_SUPPORTED : new_uuid(uuid));
}

NV_STATUS NV_API_CALL rm_p2p_get_pages_persistent(nvidia_stack_t *stack, NvU64 address,
						  NvU64 length, void **object, NvU64 *physical,
						  NvU32 *entries, void *table, void *gpu)
{
	return locked(make_pin(address, length, physical, entries, table, true));
}

static NV_STATUS put_pin(struct rm_pin *pin)
{
	NV_STATUS status = injected_status(knobs.fail_put);

	if (status != NV_OK)
		return status;
	if (!pin)
		return NV_ERR_OBJECT_NOT_FOUND;
	end_pin(pin);
	return NV_OK;
}

/*
 * If nvidia_p2p_get_pages cannot register the free callback, it puts the pin and
 * leaks the page table. No peer-memory client has seen that table. The model
 * counts and frees it, so that any block left over is a client's fault.
 */
static NV_STATUS put_callback_pin(void *table)
{
	struct rm_pin *pin;

	list_for_each_entry(pin, &never_armed, node) {
		if (pin->table != table)
			continue;
		list_del(&pin->node);
		kfree(pin);
		nv_p2p_free_platform_data(table);
		add_to(&tables_lost, 1);
		return NV_ERR_OBJECT_NOT_FOUND;
	}
	return put_pin(find_pin(table, false));
}

NV_STATUS NV_API_CALL rm_p2p_put_pages(nvidia_stack_t *stack, NvU64 token, NvU32 va_space,
				       NvU64 address, void *table)
{
	return locked(put_callback_pin(table));
}

NV_STATUS NV_API_CALL rm_p2p_put_pages_persistent(nvidia_stack_t *stack, void *object, void *table)
{
	return locked(put_pin(find_pin(table, true)));
}

/* Replaces each physical address with what NVIDIA's own nv-dma.c makes of it. */
static NV_STATUS map_pages(nv_dma_device_t *nic, u64 host_pages, u32 count, u64 *addresses)
{
	NV_STATUS status = injected_status(knobs.fail_map);
	struct pci_dev *pdev = sim_get_gpu();
	nv_dma_device_t gpu = { .dev = &pdev->dev };
	u32 mapped = 0;

	while (status == NV_OK && mapped < count) {
		status = nv_dma_map_peer(nic, &gpu, SIM_GPU_BAR, host_pages, &addresses[mapped]);
		mapped += status == NV_OK;
	}
	while (status != NV_OK && mapped)
		nv_dma_unmap_peer(nic, host_pages, addresses[--mapped]);
	pci_dev_put(pdev);
	return status;
}

/* The real driver's dma-buf export goes through the same function of nv-dma.c. */
int map_for_peer(struct device *peer, phys_addr_t address, size_t size, dma_addr_t *result)
{
	struct pci_dev *pdev = sim_get_gpu();
	nv_dma_device_t nic = { .dev = peer }, gpu = { .dev = &pdev->dev };
	NV_STATUS status = nv_dma_map_peer(&nic, &gpu, SIM_GPU_BAR, size / PAGE_SIZE, &address);

	pci_dev_put(pdev);
	*result = address;
	return status == NV_OK ? 0 : -EIO;
}

void unmap_for_peer(struct device *peer, dma_addr_t address, size_t size)
{
	nv_dma_device_t nic = { .dev = peer };

	nv_dma_unmap_peer(&nic, size / PAGE_SIZE, address);
}

NV_STATUS NV_API_CALL rm_p2p_dma_map_pages(nvidia_stack_t *stack, nv_dma_device_t *nic, NvU8 *uuid,
					   NvU64 page_size, NvU32 count, NvU64 *addresses,
					   void **private)
{
	/* Only the mappings of a coherent GPU have private data. */
	*private = NULL;
	return locked(map_pages(nic, page_size / PAGE_SIZE, count, addresses));
}

int nvidia_dev_get_uuid(const NvU8 *uuid, nvidia_stack_t *stack)
{
	return locked((get_gpu(), NV_OK)) == NV_OK ? 0 : -ENODEV;
}

void nvidia_dev_put_uuid(const NvU8 *uuid, nvidia_stack_t *stack)
{
	locked((put_gpu(), NV_OK));
}
