// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * What the other doubles share. Its exports are open to all, as the proprietary
 * GPU double could otherwise share nothing with the rest.
 */
#include <linux/delay.h>
#include <linux/dma-mapping.h>
#include <linux/io.h>
#include <linux/iommu.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#include "bus.h"

DECLARE_BITMAP(sim_frames_used, SIM_GPU_FRAMES);
EXPORT_SYMBOL(sim_frames_used);

/* QEMU's pci-testdev, which gives the NIC a place behind the IOMMU */
struct pci_dev *sim_nic;
EXPORT_SYMBOL(sim_nic);

static struct resource bar;
static void *bar_mapping;

static unsigned int corrupt;
module_param(corrupt, uint, 0644);
MODULE_PARM_DESC(corrupt, "Spoil one byte of each access to GPU memory");

static bool gpu_is_in_ram;
module_param(gpu_is_in_ram, bool, 0644);
MODULE_PARM_DESC(gpu_is_in_ram, "As on Jetson and Grace, so that the NIC may reach any page in use");

static unsigned int max_segment_bytes = UINT_MAX;

static int max_segment_bytes_set(const char *value, const struct kernel_param *param)
{
	int error = param_set_uint(value, param);

	if (sim_nic)
		dma_set_max_seg_size(&sim_nic->dev, max_segment_bytes);
	return error;
}

static const struct kernel_param_ops max_segment_bytes_ops = {
	.set = max_segment_bytes_set,
	.get = param_get_uint,
};
module_param_cb(max_segment_bytes, &max_segment_bytes_ops, &max_segment_bytes, 0644);
MODULE_PARM_DESC(max_segment_bytes, "The longest DMA segment that the NIC takes");

static unsigned int dma_mask_bits = 64;

static int dma_mask_bits_set(const char *value, const struct kernel_param *param)
{
	return param_set_uint(value, param) ?:
	       dma_set_mask(&sim_nic->dev, DMA_BIT_MASK(dma_mask_bits));
}

static const struct kernel_param_ops dma_mask_bits_ops = {
	.set = dma_mask_bits_set,
	.get = param_get_uint,
};
module_param_cb(dma_mask_bits, &dma_mask_bits_ops, &dma_mask_bits, 0644);
MODULE_PARM_DESC(dma_mask_bits, "The width of the NIC's addresses; set it only after loading");

static char pause_at[32];
module_param_string(pause_at, pause_at, sizeof(pause_at), 0644);
MODULE_PARM_DESC(pause_at, "The next task to reach the point of this name stops there");

static unsigned int paused;
module_param(paused, uint, 0644);
MODULE_PARM_DESC(paused, "1 while a task is stopped; write 0 to let it go on");

void sim_pause(const char *point)
{
	unsigned long deadline = jiffies + SIM_PATIENCE_SECONDS * HZ;

	if (!sysfs_streq(pause_at, point))
		return;
	pause_at[0] = 0;
	WRITE_ONCE(paused, 1);
	while (READ_ONCE(paused) && !violated(time_after(jiffies, deadline), "left at %s", point))
		msleep(20);
}
EXPORT_SYMBOL(sim_pause);

static bool is_in_bar(phys_addr_t address)
{
	return address >= bar.start && address <= bar.end;
}

bool is_gpu_memory(phys_addr_t address)
{
	return is_in_bar(address) || (gpu_is_in_ram && address && pfn_valid(PHYS_PFN(address)) &&
				      page_count(pfn_to_page(PHYS_PFN(address))));
}

/* Where the NIC's access to this address lands, through the IOMMU if it comes that far */
void *sim_dma_begin(u64 address)
{
	struct iommu_domain *domain = iommu_get_domain_for_dev(&sim_nic->dev);
	bool turns_round = switch_routes_directly() && is_in_bar(address);
	phys_addr_t target = domain && !turns_round ? iommu_iova_to_phys(domain, address) : address;

	if (!is_gpu_memory(target)) {
		pr_err_ratelimited("VIOLATION: DMA to %#llx, which is not GPU memory\n", address);
		return NULL;
	}
	return is_in_bar(target) ? bar_mapping + (target - bar.start) : phys_to_virt(target);
}
EXPORT_SYMBOL(sim_dma_begin);

/* Ignores what is not in the GPU's memory. */
void sim_dma_end(void *access)
{
	u64 frame = (u64)(access - bar_mapping) / SIM_GPU_PAGE;

	if (frame < SIM_GPU_FRAMES && !test_bit(frame, sim_frames_used))
		pr_err_ratelimited("VIOLATION: DMA to freed GPU memory\n");
	if (frame < SIM_GPU_FRAMES && corrupt)
		++*(u8 *)access;
}
EXPORT_SYMBOL(sim_dma_end);

int sim_dma_copy(u64 address, u64 host, u64 size, bool write)
{
	void __user *bytes = u64_to_user_ptr(host);
	void *gpu = sim_dma_begin(address);

	if (!gpu || size > PAGE_SIZE - offset_in_page(address) ||
	    (write ? copy_from_user(gpu, bytes, size) : copy_to_user(bytes, gpu, size)))
		return -EFAULT;
	sim_dma_end(gpu);
	return 0;
}
EXPORT_SYMBOL(sim_dma_copy);

static int take_nic(struct pci_dev *device, const struct pci_device_id *id)
{
	return 0;
}

/* With a device tree, only a device that has a driver is put behind the IOMMU. */
static struct pci_driver nic_driver = {
	.name = "sim_nic",
	.id_table = (const struct pci_device_id[]){ { PCI_DEVICE(0x1b36, 0x0005) }, {} },
	.probe = take_nic,
};

static int __init bus_init(void)
{
	struct pci_dev *gpu = sim_get_gpu();

	sim_nic = pci_get_device(0x1b36, 0x0005, NULL);
	if (!sim_nic || !gpu || pci_enable_device_mem(gpu) ||
	    (IS_ENABLED(CONFIG_ARM64) && pci_register_driver(&nic_driver)))
		return -ENODEV;
	dma_set_max_seg_size(&sim_nic->dev, max_segment_bytes);
	bar = gpu->resource[SIM_GPU_BAR];
	find_switch(gpu);
	watch_iommu();
	bar_mapping = memremap(bar.start, resource_size(&bar), MEMREMAP_WB);
	return bar_mapping ? dma_set_mask(&sim_nic->dev, DMA_BIT_MASK(64)) : -ENOMEM;
}
module_init(bus_init);

MODULE_DESCRIPTION("State that the doubles for testing rs_peermem share");
MODULE_LICENSE("Dual MIT/GPL");
