// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Functions in place of the kernel's macros and inline functions, which
 * bindgen cannot reach.
 */
#include <linux/cred.h>
#include <linux/module.h>
#include <linux/sched.h>

#include "bindings.h"

#ifndef rs_lower_case_pde_data
#define pde_data PDE_DATA
#endif

void rs_current_process(struct rs_process *process)
{
	memcpy(process->comm, current->group_leader->comm, sizeof(process->comm));
	process->tgid = task_tgid_nr(current);
	process->euid = __kuid_val(current_euid());
}

bool rs_current_is_exiting(void)
{
	return current->flags & PF_EXITING;
}

pid_t rs_current_pid(void)
{
	return task_pid_nr(current);
}

pid_t rs_current_tgid(void)
{
	return task_tgid_nr(current);
}

void rs_module_put(void)
{
	module_put(THIS_MODULE);
}

u64 rs_pci_address(struct pci_dev *pdev)
{
	return (u64)(u32)pci_domain_nr(pdev->bus) << 16 | PCI_DEVID(pdev->bus->number, pdev->devfn);
}

struct proc_dir_entry *rs_proc_create_seq(const char *name,
					  struct proc_dir_entry *parent,
					  const struct seq_operations *ops,
					  void *data)
{
	return proc_create_seq_data(name, 0444, parent, ops, data);
}

void *rs_seq_data(struct seq_file *m)
{
	return pde_data(file_inode(m->file));
}

uid_t rs_seq_opener_euid(struct seq_file *m)
{
	return __kuid_val(m->file->f_cred->euid);
}

int rs_sg_alloc_table(struct sg_table *table, unsigned int nents)
{
	return sg_alloc_table(table, nents, GFP_KERNEL);
}

static void set_dma(struct scatterlist *sg, dma_addr_t addr, unsigned int len)
{
	sg->length = len;
	sg_dma_address(sg) = addr;
	sg_dma_len(sg) = len;
}

void rs_sg_init_single(struct scatterlist *sg, dma_addr_t addr, unsigned int len)
{
	memset(sg, 0, sizeof(*sg));
	sg_init_marker(sg, 1);
	set_dma(sg, addr, len);
}

/* Returns the next entry. */
struct scatterlist *rs_sg_set_dma(struct scatterlist *sg, dma_addr_t addr, unsigned int len)
{
	set_dma(sg, addr, len);
	return sg_next(sg);
}

struct pci_dev *rs_to_pci_dev(struct device *dev)
{
	return dev && dev_is_pci(dev) ? to_pci_dev(dev) : NULL;
}

bool rs_try_module_get(void)
{
	return try_module_get(THIS_MODULE);
}
