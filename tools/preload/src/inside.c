// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * One flag for each thread. Rust's own would be reached through
 * __tls_get_addr(), which may allocate once the program has loaded more libraries.
 */
#include <stdbool.h>

static __thread bool inside __attribute__((tls_model("initial-exec")));

/* Returns the old value. */
bool rs_preload_set_inside(bool now)
{
	bool before = inside;

	inside = now;
	return before;
}
