/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * As much of Jetson's interface as a caller can use. Debian has no package of
 * the real header.
 */
#include <linux/dma-mapping.h>
#include <linux/mmu_notifier.h>

#define NVIDIA_P2P_PAGE_TABLE_VERSION 0x10000
#define NVIDIA_P2P_DMA_MAPPING_VERSION 0x10000

enum nvidia_p2p_page_size_type { NVIDIA_P2P_PAGE_SIZE_4KB };

struct nvidia_p2p_page_table {
	u32 version, page_size, entries;
	struct page **pages;
	struct mmu_notifier mn;
};

struct nvidia_p2p_dma_mapping {
	u32 version, entries;
	dma_addr_t *hw_address;
	u32 *hw_len;
};

int nvidia_p2p_get_pages(u64 address, u64 size, struct nvidia_p2p_page_table **out,
			 void (*callback)(void *data), void *data);
int nvidia_p2p_put_pages(struct nvidia_p2p_page_table *table);
int nvidia_p2p_free_page_table(struct nvidia_p2p_page_table *table);
int nvidia_p2p_dma_map_pages(struct device *device, struct nvidia_p2p_page_table *table,
			     struct nvidia_p2p_dma_mapping **out, enum dma_data_direction direction);
int nvidia_p2p_dma_unmap_pages(struct nvidia_p2p_dma_mapping *mapping);
