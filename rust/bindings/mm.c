// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Apart from kernel.c, as mmdrop() is GPL-only and few builds need it.
 */
#include <linux/sched/mm.h>

#include "bindings.h"

const unsigned int rs_page_shift = PAGE_SHIFT;

void rs_mmdrop(struct mm_struct *mm)
{
	mmdrop(mm);
}

struct mm_struct *rs_mmgrab_current(void)
{
	if (current->mm)
		mmgrab(current->mm);
	return current->mm;
}
