// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * nv-p2p as Jetson's nvidia-p2p.ko has it.
 */
#include <linux/mm.h>

#include "nv_p2p.h"

const bool rs_p2p_has_persistent_pins = true;
const bool rs_p2p_has_callback_pins;
const unsigned int rs_p2p_expected_page_size = NVIDIA_P2P_PAGE_SIZE_4KB;

/* Whether the range is in one mapping of the kind that nvmap, the GPU's allocator, makes */
bool rs_tegra_is_gpu_mapping(u64 start, u64 len)
{
	const unsigned long flags = VM_WRITE | VM_SHARED | VM_DONTCOPY;
	struct vm_area_struct *vma;
	bool is_one;

	mmap_read_lock(current->mm);
	vma = find_vma(current->mm, start);
	is_one = vma && vma->vm_start <= start && len <= vma->vm_end - start &&
		 (vma->vm_flags & flags) == flags && !vma_is_dax(vma);
	mmap_read_unlock(current->mm);
	return is_one;
}

/* The driver requires a callback and its data. gpu/tegra.rs says why it does nothing. */
static void ignore(void *data)
{
}

int rs_tegra_get(u64 start, u64 len, struct nvidia_p2p_page_table **table)
{
	return nvidia_p2p_get_pages(start, len, table, ignore, ZERO_SIZE_PTR);
}

void rs_tegra_put(struct nvidia_p2p_page_table *table)
{
	nvidia_p2p_put_pages(table);
}

void rs_tegra_free_table(struct nvidia_p2p_page_table *table)
{
	nvidia_p2p_free_page_table(table);
}

unsigned int rs_tegra_notifier_users(const struct nvidia_p2p_page_table *table)
{
	return table->mn.users;
}

int rs_p2p_map(struct pci_dev *pdev, struct nvidia_p2p_page_table *table,
	       struct nvidia_p2p_dma_mapping **mapping)
{
	return nvidia_p2p_dma_map_pages(&pdev->dev, table, mapping, DMA_BIDIRECTIONAL);
}

int rs_p2p_unmap(struct pci_dev *pdev, struct nvidia_p2p_page_table *table,
		 struct nvidia_p2p_dma_mapping *mapping)
{
	return nvidia_p2p_dma_unmap_pages(mapping);
}

const u64 *rs_p2p_mapping_addresses(const struct nvidia_p2p_dma_mapping *mapping)
{
	return mapping->hw_address;
}

const unsigned int *rs_tegra_mapping_lengths(const struct nvidia_p2p_dma_mapping *mapping)
{
	return mapping->hw_len;
}
