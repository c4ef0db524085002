// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A stand-in for nvidia.ko: the module, and the device that libcuda uses.
 */
#include <linux/miscdevice.h>
#include <linux/mm.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/uaccess.h>

#include "gpu.h"

/* The GPU's own copy engine. It shares no code with the NIC's path. */
static int copy(const struct sim_gpu_range *range, bool in)
{
	u64 done, bytes;

	for (done = 0; done < range->size; done += bytes) {
		u64 address = range->address + done;
		struct allocation *allocation = find_allocation(address, 1);
		void __user *host = u64_to_user_ptr(range->host + done);
		void *gpu;

		if (!allocation)
			return -EINVAL;
		gpu = kernel_address(allocation, address);
		bytes = min(range->size - done, SIM_GPU_PAGE - address % SIM_GPU_PAGE);
		if (in ? copy_from_user(gpu, host, bytes) : copy_to_user(host, gpu, bytes))
			return -EFAULT;
	}
	return 0;
}

static long run_ioctl(struct file *file, unsigned int command, const struct sim_gpu_range *range)
{
	struct allocation *allocation;

	switch (command) {
	case SIM_GPU_ALLOCATE:
		return allocate(file, range->address, range->size);
	case SIM_GPU_FREE:
		allocation = find_allocation(range->address, 1);
		if (!allocation)
			return -EINVAL;
		free_allocation(allocation);
		return 0;
	case SIM_GPU_ALIAS:
		allocation = find_allocation(range->host, range->size);
		return allocation ? alias(allocation, range->address) : -EINVAL;
	case SIM_GPU_HIDE:
		allocation = find_allocation(range->address, 1);
		if (!allocation)
			return -EINVAL;
		allocation->hidden = true;
		return 0;
	case SIM_GPU_SHORTEN:
		allocation = find_allocation(range->address, range->size);
		if (!allocation)
			return -EINVAL;
		allocation->mapped_start = range->address;
		allocation->mapped_bytes = range->size;
		return 0;
	case SIM_GPU_COPY_IN:
	case SIM_GPU_COPY_OUT:
		return copy(range, command == SIM_GPU_COPY_IN);
	case SIM_GPU_EXPORT:
		return export_range(range->address, range->size);
	case SIM_GPU_IMPORT:
		return import_dma_buf(range->host);
	default:
		return -ENOTTY;
	}
}

static long gpu_ioctl(struct file *file, unsigned int command, unsigned long argument)
{
	struct sim_gpu_range range;
	long result;

	if (copy_from_user(&range, (void __user *)argument, sizeof(range)))
		return -EFAULT;
	driver_lock();
	result = run_ioctl(file, command, &range);
	driver_unlock();
	return result;
}

static int gpu_mmap(struct file *file, struct vm_area_struct *vma)
{
	struct allocation *allocation;
	int error;

	driver_lock();
	allocation = find_allocation(vma->vm_start, vma->vm_end - vma->vm_start);
	error = allocation ? 0 : -EINVAL;
	for (u64 address = vma->vm_start; !error && address < vma->vm_end; address += SIM_GPU_PAGE)
		error = remap_pfn_range(vma, address, PHYS_PFN(physical_address(allocation, address)),
					SIM_GPU_PAGE, vma->vm_page_prot);
	driver_unlock();
	return error;
}

static int gpu_open(struct inode *inode, struct file *file)
{
	driver_lock();
	get_gpu();
	driver_unlock();
	return 0;
}

static int gpu_release(struct inode *inode, struct file *file)
{
	driver_lock();
	free_allocations_of(file);
	put_gpu();
	driver_unlock();
	return 0;
}

static const struct file_operations gpu_operations = {
	.owner = THIS_MODULE,
	.unlocked_ioctl = gpu_ioctl,
	.mmap = gpu_mmap,
	.open = gpu_open,
	.release = gpu_release,
};

static struct miscdevice gpu_device = {
	.minor = MISC_DYNAMIC_MINOR,
	.name = "sim_gpu",
	.fops = &gpu_operations,
	.mode = 0666,
};

static int show_information(struct seq_file *file, void *data)
{
	seq_puts(file, "Model: \t\t Simulated GPU\n");
	seq_puts(file, "GPU UUID: \t GPU-5a5a5a5a-5a5a-5a5a-5a5a-5a5a5a5a5a5a\n");
	return 0;
}

static void describe_gpu(void)
{
	struct proc_dir_entry *gpus = proc_mkdir("gpus", proc_mkdir("driver/nvidia", NULL));
	struct pci_dev *gpu = sim_get_gpu();

	proc_create_single("information", 0444, proc_mkdir(pci_name(gpu), gpus), show_information);
	pci_dev_put(gpu);
}

static int __init gpu_init(void)
{
	int error = memory_init();

	if (error)
		return error;
	error = p2p_init() ?: misc_register(&gpu_device);
	if (error) {
		p2p_exit();
		memory_exit();
		return error;
	}
	describe_gpu();
	return 0;
}
module_init(gpu_init);

static void __exit gpu_exit(void)
{
	remove_proc_subtree("driver/nvidia", NULL);
	misc_deregister(&gpu_device);
	p2p_exit();
	memory_exit();
}
module_exit(gpu_exit);

MODULE_DESCRIPTION("A simulated GPU driver, for testing rs_peermem");
MODULE_VERSION(NV_VERSION_STRING);
#ifdef SIM_PROPRIETARY
MODULE_LICENSE("NVIDIA");
#else
MODULE_LICENSE("Dual MIT/GPL");
#endif
