/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the Rust code may see of C, whichever backend it has. bindgen starts from
 * the backend's own header, and the file bindgen.args selects from both.
 */
#ifndef RS_PEERMEM_BINDINGS_H
#define RS_PEERMEM_BINDINGS_H

#include <linux/delay.h>
#include <linux/errno.h>
#include <linux/mm.h>
#include <linux/mutex.h>
#include <linux/pci.h>
#include <linux/proc_fs.h>
#include <linux/scatterlist.h>
#include <linux/seq_file.h>
#include <linux/slab.h>
#include <linux/timekeeping.h>

/* From the source of the installed GPU driver */
#include "nv-p2p.h"

/* bindgen cannot evaluate this macro. */
static const unsigned long rs_page_size = PAGE_SIZE;

/* parameters.c */
extern int rs_peerdirect_support;
extern int rs_persistent_api_support;

/* helpers.c */
struct rs_process {
	pid_t tgid;
	uid_t euid;
	u8 comm[16];
};

void rs_current_process(struct rs_process *process);
bool rs_current_is_exiting(void);
pid_t rs_current_pid(void);
pid_t rs_current_tgid(void);
void rs_module_put(void);
u64 rs_pci_address(struct pci_dev *pdev);
struct proc_dir_entry *rs_proc_create_seq(const char *name,
					  struct proc_dir_entry *parent,
					  const struct seq_operations *ops,
					  void *data);
void *rs_seq_data(struct seq_file *m);
uid_t rs_seq_opener_euid(struct seq_file *m);
int rs_sg_alloc_table(struct sg_table *table, unsigned int nents);
void rs_sg_init_single(struct scatterlist *sg, dma_addr_t addr, unsigned int len);
struct scatterlist *rs_sg_set_dma(struct scatterlist *sg, dma_addr_t addr, unsigned int len);
struct pci_dev *rs_to_pci_dev(struct device *dev);
bool rs_try_module_get(void);

/* mm.c */
void rs_mmdrop(struct mm_struct *mm);
struct mm_struct *rs_mmgrab_current(void);

/* tegra.c */
bool rs_is_gpu_mapping(unsigned long start, unsigned long len);
struct device *rs_pci_device(struct pci_dev *pdev);

/* freestanding.c */
void rs_bug(void);
void *rs_kvmalloc_array(size_t n, size_t size);
void rs_mutex_init(struct mutex *lock, u8 class);
void rs_mutex_lock(struct mutex *lock);
void rs_pr_err(const char *line);
void rs_pr_info(const char *line);
void rs_pr_warn(const char *line);

#endif
