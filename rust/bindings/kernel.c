// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Small services of the kernel that every build uses.
 */
#include <linux/delay.h>
#include <linux/errno.h>
#include <linux/gfp.h>
#include <linux/module.h>
#include <linux/random.h>
#include <linux/rwsem.h>
#include <linux/scatterlist.h>
#include <linux/siphash.h>
#include <linux/timekeeping.h>

#include "bindings.h"

#define SAME(name) (RS_##name == name)
_Static_assert(SAME(EPERM) && SAME(EIO) && SAME(E2BIG) && SAME(ENOMEM) && SAME(EFAULT) &&
	       SAME(ENODEV) && SAME(EINVAL) && SAME(EMFILE) && SAME(EPROTO) && SAME(EOVERFLOW) &&
	       SAME(EOPNOTSUPP) && SAME(ESTALE) && SAME(ERESTARTSYS) && SAME(ENOTSUPP) &&
	       SAME(EINTR),
	       "this kernel's errnos are not those in bindings.h");

bool rs_try_module_get(void)
{
	return try_module_get(THIS_MODULE);
}

void rs_module_put(void)
{
	module_put(THIS_MODULE);
}

void rs_msleep(unsigned int milliseconds)
{
	msleep(milliseconds);
}

s64 rs_unix_time(void)
{
	struct timespec64 now;

	/* ktime_get_real_seconds() is GPL-only. */
	ktime_get_real_ts64(&now);
	return now.tv_sec;
}

u64 rs_random(void)
{
	return get_random_u64();
}

u64 rs_siphash(u64 value, const u64 key[2])
{
	return siphash_1u64(value, &(siphash_key_t){ { key[0], key[1] } });
}

static DECLARE_RWSEM(put_lock);

void rs_put_lock(bool is_put)
{
	if (is_put)
		down_write(&put_lock);
	else
		down_read(&put_lock);
}

void rs_put_unlock(bool is_put)
{
	if (is_put)
		up_write(&put_lock);
	else
		up_read(&put_lock);
}

struct scatterlist *rs_sg_alloc(unsigned int count)
{
	struct sg_table table;

	return sg_alloc_table(&table, count, GFP_KERNEL_ACCOUNT) ? NULL : table.sgl;
}

void rs_sg_free(struct scatterlist *first, unsigned int count)
{
	struct sg_table table = { .sgl = first, .nents = count, .orig_nents = count };

	sg_free_table(&table);
}

struct scatterlist *rs_sg_set_dma(struct scatterlist *entry, u64 address, unsigned int len)
{
	entry->length = len;
	sg_dma_address(entry) = address;
	sg_dma_len(entry) = len;
	return sg_next(entry);
}
