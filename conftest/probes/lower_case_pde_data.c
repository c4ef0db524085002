// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if the kernel has the name that PDE_DATA() got in Linux 5.17. */
#include "expect.h"
#include <linux/proc_fs.h>

expect(__same_type(pde_data, void *(const struct inode *)));
