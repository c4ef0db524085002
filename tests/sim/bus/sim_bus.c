// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * What the other doubles share. Its exports are open to all, as the proprietary
 * GPU double could otherwise share nothing with the rest.
 */
#include <linux/delay.h>
#include <linux/module.h>

#include "sim.h"

DECLARE_BITMAP(sim_frames_used, SIM_GPU_FRAMES);
EXPORT_SYMBOL(sim_frames_used);

static char pause_at[32];
module_param_string(pause_at, pause_at, sizeof(pause_at), 0644);
MODULE_PARM_DESC(pause_at, "The next task to reach the point of this name stops there");

static unsigned int paused;
module_param(paused, uint, 0644);
MODULE_PARM_DESC(paused, "1 while a task is stopped; write 0 to let it go on");

void sim_pause(const char *point)
{
	unsigned long deadline = jiffies + 60 * HZ;

	if (!sysfs_streq(pause_at, point))
		return;
	pause_at[0] = 0;
	WRITE_ONCE(paused, 1);
	while (READ_ONCE(paused) && !violated(time_after(jiffies, deadline), "left at %s", point))
		msleep(20);
}
EXPORT_SYMBOL(sim_pause);

MODULE_DESCRIPTION("State that the doubles for testing rs_peermem share");
MODULE_LICENSE("Dual MIT/GPL");
