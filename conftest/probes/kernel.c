// SPDX-License-Identifier: GPL-2.0 OR MIT
/* Compiles if the kernel's headers and the C compiler are in order. */
#include <linux/module.h>
