// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The counters and knobs that the double of nv-p2p and the model of the resource
 * manager both have, and the references that keep the GPU running.
 */
#include <linux/module.h>

#include "gpu.h"

struct gpu_counters counters;
struct gpu_knobs knobs = { .fail_count = INT_MAX, .bar1_pages = INT_MAX };

#define SHARED_COUNTER(name) module_param_named(name, counters.name, ulong, 0444)
#define SHARED_KNOB(name) module_param_named(name, knobs.name, int, 0644)

SHARED_COUNTER(gets);
SHARED_COUNTER(maps);
SHARED_COUNTER(unmaps);
SHARED_COUNTER(puts);
SHARED_COUNTER(pages_got);
SHARED_COUNTER(pages_asked);
SHARED_COUNTER(pins);
SHARED_COUNTER(pinned_pages);
SHARED_COUNTER(mappings);

SHARED_KNOB(fail_get);
SHARED_KNOB(fail_map);
SHARED_KNOB(fail_put);
SHARED_KNOB(fail_count);
SHARED_KNOB(bar1_pages);
SHARED_KNOB(refuse_persistent);

/* One for each open file and each persistent pin */
COUNTER(gpu_references);

int injected(int errno)
{
	return errno && knobs.fail_count-- > 0 ? -errno : 0;
}

void get_gpu(void)
{
	gpu_references++;
}

void put_gpu(void)
{
	if (violated(!gpu_references, "one reference to the GPU too many was dropped"))
		return;
	if (!--gpu_references)
		end_leftover_pins();
}
