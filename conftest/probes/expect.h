/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* Kernels before 5.1 have no static_assert(). */
#include <linux/stddef.h>

#define expect(condition) _Static_assert(condition, #condition)
