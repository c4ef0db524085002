// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Checks on a client's scatterlist, and the trimming that recent cores do to it
 * in place.
 */
#include <linux/export.h>
#include <linux/jhash.h>
#include <linux/log2.h>
#include <linux/sizes.h>

#include "core.h"

static u64 first_byte(const struct sim_region *region, u64 page_size)
{
	return round_down(region->address, page_size);
}

static u64 end_byte(const struct sim_region *region, u64 page_size)
{
	return round_up(region->address + region->size, page_size);
}

bool table_is_valid(const struct sim_region *region, int nmap)
{
	const struct sg_table *table = &region->table;
	u64 page_size = region->page_size, total = 0;
	struct scatterlist *entry;
	int i;

	if (violated(!is_power_of_2(page_size) || page_size < PAGE_SIZE, "bad page size") ||
	    violated(nmap <= 0 || nmap != table->nents || nmap != table->orig_nents,
		     "the three counts of entries differ"))
		return false;
	for_each_sgtable_sg(table, entry, i) {
		u32 length = sg_dma_len(entry);

		if (violated(!length || length >= SZ_2G, "entry %d has %u bytes", i, length) ||
		    violated(entry->length != length, "entry %d has two lengths", i) ||
		    violated(!IS_ALIGNED(sg_dma_address(entry) | length, page_size),
			     "entry %d is not whole pages", i))
			return false;
		total += length;
	}
	return !violated(total != end_byte(region, page_size) - first_byte(region, page_size),
			 "the entries do not cover the range exactly");
}

static u32 checksum(const struct sg_table *table)
{
	u32 sum = jhash(table, sizeof(*table), 0);
	struct scatterlist *entry;
	int i;

	for_each_sgtable_sg(table, entry, i)
		sum = jhash(entry, sizeof(*entry), sum);
	return sum;
}

/* How much of an entry lies outside the host pages under the range */
static u64 head_of(const struct sim_region *region, const struct scatterlist *entry)
{
	return entry != region->table.sgl ? 0 :
	       first_byte(region, PAGE_SIZE) - first_byte(region, region->page_size);
}

static u64 tail_of(const struct sim_region *region, struct scatterlist *entry)
{
	return !sg_is_last(entry) ? 0 :
	       end_byte(region, region->page_size) - end_byte(region, PAGE_SIZE);
}

/* Trims the entries in place (1), or undoes that (-1). */
static void move_ends(struct sim_region *region, s64 sign)
{
	struct scatterlist *first = region->table.sgl;
	struct scatterlist *last = sg_last(first, region->table.nents);

	sg_dma_address(first) += sign * head_of(region, first);
	first->length = sg_dma_len(first) -= sign * head_of(region, first);
	last->length = sg_dma_len(last) -= sign * tail_of(region, last);
}

void borrow_table(struct sim_region *region)
{
	region->trimmed = region->client->generation == 'C';
	if (region->trimmed)
		move_ends(region, 1);
	region->checksum = checksum(&region->table);
}

void return_table(struct sim_region *region)
{
	violated(checksum(&region->table) != region->checksum, "the table changed while in use");
	if (region->trimmed)
		move_ends(region, -1);
}

/* An entry, trimmed whether or not the core did that in place */
struct sim_segment sim_core_segment(const struct sim_region *region, struct scatterlist *entry)
{
	u64 head = region->trimmed ? 0 : head_of(region, entry);
	u64 tail = region->trimmed ? 0 : tail_of(region, entry);

	return (struct sim_segment){
		sg_dma_address(entry) + head, sg_dma_len(entry) - head - tail
	};
}
EXPORT_SYMBOL_GPL(sim_core_segment);
