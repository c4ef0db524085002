// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The current task.
 */
#include <linux/cred.h>
#include <linux/pid_namespace.h>
#include <linux/sched/signal.h>
#include <linux/string.h>
#include <linux/user_namespace.h>

#include "bindings.h"

/*
 * A reference to the namespace would need GPL-only functions, and the kernel reuses
 * its inode number at once. The start time of its init process tells the uses apart.
 */
static void identify(struct pid_namespace *ns, struct rs_pid_namespace *id)
{
	*id = (struct rs_pid_namespace){};
	if (!ns->level)
		return;
	id->inode = ns->ns.inum;
	/*
	 * Keeps the two tasks allocated, except on a fully preemptible kernel before 4.20.
	 * rcu_read_lock() is GPL-only on preemptible kernels.
	 */
	rcu_read_lock_sched();
	id->init_start_time = READ_ONCE(READ_ONCE(ns->child_reaper)->group_leader)->start_time;
	rcu_read_unlock_sched();
}

void rs_current_pid_namespace(struct rs_pid_namespace *id)
{
	identify(ns_of_pid(task_pid(current)), id);
}

void rs_current_process(struct rs_process *process)
{
	struct pid *pid = task_pid(current);
	struct user_namespace *ns;

	rs_current_pid_namespace(&process->pid_namespace);
	identify(pid->numbers[pid->level ? 1 : 0].ns, &process->outermost_pid_namespace);
	process->tgid = task_tgid_nr(current);
	process->euid = __kuid_val(current_euid());
	process->namespace_owner = 0;
	for (ns = current_cred()->user_ns; ns->parent; ns = ns->parent)
		process->namespace_owner = __kuid_val(ns->owner);
	memcpy(process->comm, current->group_leader->comm, sizeof(process->comm));
}

bool rs_current_is_exiting(void)
{
	return current->flags & PF_EXITING;
}

bool rs_current_is_killed(void)
{
	return fatal_signal_pending(current);
}

int rs_current_pid(void)
{
	return task_pid_nr(current);
}

int rs_current_tgid(void)
{
	return task_tgid_nr(current);
}
