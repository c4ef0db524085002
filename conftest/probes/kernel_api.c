// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if the kernel has the newest function that every build uses. */
#include <linux/proc_fs.h>

#ifndef proc_create_seq_data
#error this kernel has no proc_create_seq_data()
#endif
