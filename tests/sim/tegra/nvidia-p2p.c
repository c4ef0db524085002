// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A stand-in for Jetson's nvidia-p2p.ko. Like that, it holds ordinary pages, and
 * leaves its callbacks and its reference to the mm to the kernel's MMU notifiers.
 */
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/slab.h>

#include "sim.h"
#include "nv-p2p.h"

COUNTER(gets);
COUNTER(pins);
COUNTER(mappings);
COUNTER(callbacks);
/* As when the DMA API fails: success, and no mapping */
KNOB(map_nothing, 0);
KNOB(mapping_entries_short, 0);

static int mm_count_get(char *buffer, const struct kernel_param *param)
{
	return sysfs_emit(buffer, "%d\n", atomic_read(&current->mm->mm_count));
}

static const struct kernel_param_ops mm_count_ops = { .get = mm_count_get };
module_param_cb(readers_mm_count, &mm_count_ops, NULL, 0444);

/* The real driver never frees one of these either. */
struct pin {
	struct nvidia_p2p_page_table table;
	struct mm_struct *mm;
	u64 address;
	void (*callback)(void *data);
	void *data;
	bool is_put, is_mapped;
};

struct mapping {
	struct nvidia_p2p_dma_mapping public;
	struct pin *pin;
	struct device *device;
	struct sg_table list;
};

static void fire(struct mmu_notifier *notifier, struct mm_struct *mm)
{
	struct pin *pin = container_of(notifier, struct pin, table.mn);

	callbacks++;
	pin->callback(pin->data);
}

static int invalidate(struct mmu_notifier *notifier, const struct mmu_notifier_range *range)
{
	struct pin *pin = container_of(notifier, struct pin, table.mn);

	/* The end counts too, so the unmapping of the page before is taken for a free. */
	if (range->start <= pin->address && pin->address <= range->end) {
		mmu_notifier_put(notifier);
		fire(notifier, range->mm);
	}
	return 0;
}

static void keep(struct mmu_notifier *notifier)
{
}

static const struct mmu_notifier_ops notifier_ops = {
	.release = fire,
	.invalidate_range_start = invalidate,
	.free_notifier = keep,
};

int nvidia_p2p_get_pages(u64 address, u64 size, struct nvidia_p2p_page_table **out,
			 void (*callback)(void *data), void *data)
{
	long wanted = size / PAGE_SIZE, got;
	struct page **pages;
	struct pin *pin;

	if (violated(!wanted || !PAGE_ALIGNED(address | size) || !callback, "a malformed get"))
		return -EINVAL;
	gets++;
	pages = kcalloc(wanted, sizeof(*pages), GFP_KERNEL);
	if (!pages)
		return -ENOMEM;
	got = get_user_pages_unlocked(address, wanted, pages, FOLL_WRITE | FOLL_FORCE);
	pin = got == wanted ? kzalloc(sizeof(*pin), GFP_KERNEL) : NULL;
	if (!pin) {
		release_pages(pages, max(got, 0L));
		kfree(pages);
		return got < 0 ? got : -ENOMEM;
	}

	*pin = (struct pin){
		{ NVIDIA_P2P_PAGE_TABLE_VERSION, NVIDIA_P2P_PAGE_SIZE_4KB, got, pages,
		  { .ops = &notifier_ops } },
		current->mm, address, callback, data,
	};
	violated(mmu_notifier_register(&pin->table.mn, pin->mm), "no notifier");
	pins++;
	*out = &pin->table;
	return 0;
}
EXPORT_SYMBOL(nvidia_p2p_get_pages);

/* This fires the callback, unless that has come already. It unpins nothing. */
int nvidia_p2p_put_pages(struct nvidia_p2p_page_table *table)
{
	struct pin *pin = container_of(table, struct pin, table);

	if (violated(pin->is_put, "a second put"))
		return -EINVAL;
	sim_pause("put-begun");
	pin->is_put = true;
	mmu_notifier_unregister(&table->mn, pin->mm);
	return 0;
}
EXPORT_SYMBOL(nvidia_p2p_put_pages);

int nvidia_p2p_free_page_table(struct nvidia_p2p_page_table *table)
{
	struct pin *pin = container_of(table, struct pin, table);

	if (violated(!table->pages || pin->is_mapped, "a table is freed twice, or while mapped"))
		return 0;
	release_pages(table->pages, table->entries);
	kfree(xchg(&table->pages, NULL));
	pins--;
	return 0;
}
EXPORT_SYMBOL(nvidia_p2p_free_page_table);

int nvidia_p2p_dma_map_pages(struct device *device, struct nvidia_p2p_page_table *table,
			     struct nvidia_p2p_dma_mapping **out, enum dma_data_direction direction)
{
	struct pin *pin = container_of(table, struct pin, table);
	struct nvidia_p2p_dma_mapping *public;
	struct scatterlist *entry;
	struct mapping *mapping;
	int i;

	*out = NULL;
	if (violated(device != &sim_nic->dev || direction != DMA_BIDIRECTIONAL || pin->is_mapped,
		     "a malformed map") || map_nothing)
		return 0;
	mapping = kzalloc(sizeof(*mapping), GFP_KERNEL | __GFP_NOFAIL);
	if (violated(sg_alloc_table_from_pages(&mapping->list, table->pages, table->entries, 0,
					       table->entries * PAGE_SIZE, GFP_KERNEL) ?:
		     dma_map_sgtable(device, &mapping->list, direction, 0), "cannot map"))
		return -EIO;

	public = &mapping->public;
	public->version = NVIDIA_P2P_DMA_MAPPING_VERSION;
	public->entries = mapping->list.nents - mapping_entries_short;
	public->hw_address = kcalloc(mapping->list.nents, sizeof(u64), GFP_KERNEL | __GFP_NOFAIL);
	public->hw_len = kcalloc(mapping->list.nents, sizeof(u32), GFP_KERNEL | __GFP_NOFAIL);
	for_each_sgtable_dma_sg(&mapping->list, entry, i) {
		public->hw_address[i] = sg_dma_address(entry);
		public->hw_len[i] = sg_dma_len(entry);
	}
	mapping->pin = pin;
	mapping->device = device;
	pin->is_mapped = true;
	mappings++;
	*out = public;
	return 0;
}
EXPORT_SYMBOL(nvidia_p2p_dma_map_pages);

int nvidia_p2p_dma_unmap_pages(struct nvidia_p2p_dma_mapping *public)
{
	struct mapping *mapping = container_of(public, struct mapping, public);

	dma_unmap_sgtable(mapping->device, &mapping->list, DMA_BIDIRECTIONAL, 0);
	sg_free_table(&mapping->list);
	mapping->pin->is_mapped = false;
	mappings--;
	kfree(public->hw_address);
	kfree(public->hw_len);
	kfree(mapping);
	return 0;
}
EXPORT_SYMBOL(nvidia_p2p_dma_unmap_pages);

MODULE_DESCRIPTION("A simulated nv-p2p of Jetson's, for testing rs_peermem");
MODULE_LICENSE("Dual MIT/GPL");
