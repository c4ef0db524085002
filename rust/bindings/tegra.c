// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The macros and inline functions that only Jetson's nv-p2p needs.
 */
#include "bindings.h"

/* Whether the range is in one mapping of the kind that nvmap, the GPU's allocator, makes */
bool rs_is_gpu_mapping(unsigned long start, unsigned long len)
{
	const unsigned long flags = VM_WRITE | VM_SHARED | VM_DONTCOPY;
	struct vm_area_struct *vma;
	bool is_one;

	mmap_read_lock(current->mm);
	vma = find_vma(current->mm, start);
	is_one = vma && vma->vm_start <= start && len <= vma->vm_end - start &&
		 (vma->vm_flags & flags) == flags && !vma_is_dax(vma);
	mmap_read_unlock(current->mm);
	return is_one;
}

struct device *rs_pci_device(struct pci_dev *pdev)
{
	return &pdev->dev;
}
