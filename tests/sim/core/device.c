// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * /dev/sim_core, by which a test plays the NIC's driver.
 */
#include <linux/miscdevice.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "core.h"

static struct miscdevice core_device;

/* No NIC has the addresses. */
static void revoke_nothing(void *nic_data)
{
}

static long copy_segments(const struct sim_region *region, const struct sim_core_offer *offer)
{
	struct sim_segment __user *out = u64_to_user_ptr(offer->segments);
	struct scatterlist *entry;
	int i;

	for_each_sgtable_sg(&region->table, entry, i) {
		struct sim_segment segment = sim_core_segment(region, entry);

		if (i < offer->capacity && copy_to_user(&out[i], &segment, sizeof(segment)))
			return -EFAULT;
	}
	return region->table.nents;
}

static long dma(unsigned long argument, bool write)
{
	struct sim_gpu_range range;

	if (copy_from_user(&range, (void __user *)argument, sizeof(range)))
		return -EFAULT;
	return sim_dma_copy(range.address, range.host, range.size, write);
}

static long core_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct device *devices[] = {
		[SIM_DEVICE_PCI] = &sim_nic->dev,
		[SIM_DEVICE_NOT_PCI] = core_device.this_device,
		[SIM_DEVICE_NONE] = NULL,
	};
	struct sim_core_offer offer;
	struct sim_region *region;
	long result;

	if (command == SIM_CORE_DMA_WRITE || command == SIM_CORE_DMA_READ)
		return dma(argument, command == SIM_CORE_DMA_WRITE);
	if (command != SIM_CORE_OFFER || file->private_data)
		return -ENOTTY;
	if (copy_from_user(&offer, (void __user *)argument, sizeof(offer)))
		return -EFAULT;
	if (offer.device >= ARRAY_SIZE(devices))
		return -ENOTTY;

	region = sim_core_get(devices[offer.device], offer.address, offer.size,
			      offer.irrevocable ? NULL : revoke_nothing, NULL);
	if (IS_ERR_OR_NULL(region))
		return region ? PTR_ERR(region) : -ENXIO;
	file->private_data = region;
	result = copy_segments(region, &offer);
	return sim_core_ready(region) ?: result;
}

static int core_open(struct inode *inode, struct file *file)
{
	file->private_data = NULL;
	return 0;
}

static int core_release(struct inode *inode, struct file *file)
{
	if (file->private_data)
		sim_core_put(file->private_data);
	return 0;
}

static const struct file_operations core_operations = {
	.owner = THIS_MODULE,
	.open = core_open,
	.unlocked_ioctl = core_ioctl,
	.release = core_release,
};

static struct miscdevice core_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "sim_core",
	.fops = &core_operations,
	.mode = 0666,
};

static int __init core_init(void)
{
	int error = publish_clients() ?: misc_register(&core_device);

	if (error)
		unpublish_clients();
	return error;
}
module_init(core_init);

static void __exit core_exit(void)
{
	misc_deregister(&core_device);
	unpublish_clients();
}
module_exit(core_exit);

MODULE_DESCRIPTION("A peer-memory core, for testing rs_peermem");
MODULE_LICENSE("Dual MIT/GPL");
