// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * What the nv-p2p of discrete GPUs and that of Jetson have in common.
 */
#include <linux/spinlock.h>

#include "nv_p2p.h"

const unsigned int rs_p2p_expected_table_version = NVIDIA_P2P_PAGE_TABLE_VERSION;
const unsigned int rs_p2p_expected_mapping_version = NVIDIA_P2P_DMA_MAPPING_VERSION;

unsigned int rs_p2p_table_version(const struct nvidia_p2p_page_table *table)
{
	return table->version;
}

unsigned int rs_p2p_table_page_size(const struct nvidia_p2p_page_table *table)
{
	return table->page_size;
}

unsigned int rs_p2p_table_entries(const struct nvidia_p2p_page_table *table)
{
	return table->entries;
}

unsigned int rs_p2p_mapping_version(const struct nvidia_p2p_dma_mapping *mapping)
{
	return mapping->version;
}

unsigned int rs_p2p_mapping_entries(const struct nvidia_p2p_dma_mapping *mapping)
{
	return mapping->entries;
}

/* Held only to read or write the pair */
static DEFINE_SPINLOCK(free_handler_lock);
static rs_p2p_free_handler free_handler;
static const void *free_handler_data;

int rs_p2p_set_free_handler(rs_p2p_free_handler handler, const void *data)
{
	int error = -EBUSY;

	spin_lock(&free_handler_lock);
	if (!free_handler) {
		free_handler = handler;
		free_handler_data = data;
		error = 0;
	}
	spin_unlock(&free_handler_lock);
	return error;
}

void rs_p2p_clear_free_handler(void)
{
	spin_lock(&free_handler_lock);
	free_handler = NULL;
	spin_unlock(&free_handler_lock);
}

void rs_p2p_free_callback(void *token)
{
	rs_p2p_free_handler handler;
	const void *data;

	spin_lock(&free_handler_lock);
	handler = free_handler;
	data = free_handler_data;
	spin_unlock(&free_handler_lock);
	if (handler)
		handler(data, (unsigned long)token);
}
