// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if the kernel has the newest function that the module uses. */
#include <linux/build_bug.h>
#include <linux/proc_fs.h>

static_assert(__same_type(pde_data, void *(const struct inode *)));
