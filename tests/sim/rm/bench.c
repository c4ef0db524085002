// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * /dev/sim_bench. Under QEMU's -icount shift=0, the cycle counter goes up by one
 * for each instruction.
 */
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/timex.h>
#include <linux/uaccess.h>

#include "sim.h"
#include "nv-p2p.h"

static void never_called(void *data)
{
}

/* The floor: one pin, and a mapping by the driver for each NIC */
static int bare_cycle(u64 address, u64 size, unsigned int nics, bool revocable)
{
	struct nvidia_p2p_dma_mapping *mappings[SIM_BENCH_MAX_NICS];
	struct nvidia_p2p_page_table *table;
	unsigned int count = 0;
	int error = revocable ? nvidia_p2p_get_pages(0, 0, address, size, &table, never_called, NULL) :
				nvidia_p2p_get_pages_persistent(address, size, &table, 0);

	if (error)
		return error;
	while (count < nics && !error) {
		error = nvidia_p2p_dma_map_pages(sim_nic, table, &mappings[count]);
		count += !error;
	}
	while (count--)
		error = nvidia_p2p_dma_unmap_pages(sim_nic, table, mappings[count]) ?: error;
	if (revocable)
		return nvidia_p2p_put_pages(0, 0, address, table) ?: error;
	return nvidia_p2p_put_pages_persistent(address, table, 0) ?: error;
}

static long bench_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct sim_bench_request request;
	u64 __user *counts;

	if (command != SIM_BENCH_RUN)
		return -ENOTTY;
	if (copy_from_user(&request, (void __user *)argument, sizeof(request)))
		return -EFAULT;
	if (request.nics > SIM_BENCH_MAX_NICS)
		return -EINVAL;
	counts = u64_to_user_ptr(request.counts);

	for (u64 round = 0; round < request.rounds; round++) {
		u64 start = get_cycles();
		int error = (request.bare ? bare_cycle : sim_core_cycle)(request.address, request.size,
									 request.nics, request.revocable);
		u64 count = get_cycles() - start;

		error = error ?: put_user(count, &counts[round]);
		if (error)
			return error;
	}
	return 0;
}

static const struct file_operations bench_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = bench_ioctl,
};

static struct miscdevice bench_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "sim_bench",
	.fops = &bench_operations,
};
module_misc_device(bench_device);

MODULE_DESCRIPTION("Counts the instructions of a registration, for rs_peermem's benchmark");
MODULE_LICENSE("Dual MIT/GPL");
