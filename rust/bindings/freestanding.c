// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * What the freestanding runtime needs in place of the kernel crate.
 */
#define pr_fmt(fmt) "rs_peermem: " fmt

#include <linux/mm.h>
#include <linux/module.h>
#include <linux/mutex.h>
#include <linux/slab.h>

#include "bindings.h"

/* Defined by module_entry! */
int rs_peermem_start(void);
void rs_peermem_stop(void);

static int __init rs_init(void)
{
	return rs_peermem_start();
}
module_init(rs_init);

static void __exit rs_exit(void)
{
	rs_peermem_stop();
}
module_exit(rs_exit);

MODULE_DESCRIPTION("rs_peermem: GPUDirect RDMA for NVIDIA GPUs, in Rust");
MODULE_LICENSE("Dual MIT/GPL");

void rs_bug(void)
{
	BUG();
}

void *rs_kvmalloc_array(unsigned long count, unsigned long size, bool charged)
{
	return kvmalloc_array(count, size, charged ? GFP_KERNEL_ACCOUNT : GFP_KERNEL);
}

void rs_kvfree(void *block)
{
	kvfree(block);
}

struct mutex *rs_mutex_new(u8 lock_class)
{
	static struct lock_class_key keys[U8_MAX + 1];
	struct mutex *lock = kvmalloc(sizeof(*lock), GFP_KERNEL_ACCOUNT);

	if (lock)
		__mutex_init(lock, "rs_peermem", &keys[lock_class]);
	return lock;
}

void rs_mutex_lock(struct mutex *lock)
{
	mutex_lock(lock);
}

void rs_mutex_unlock(struct mutex *lock)
{
	mutex_unlock(lock);
}

void rs_pr_err(const char *line)
{
	pr_err("%s\n", line);
}

void rs_pr_info(const char *line)
{
	pr_info("%s\n", line);
}

void rs_pr_warn(const char *line)
{
	pr_warn("%s\n", line);
}
