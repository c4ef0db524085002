// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Files in /proc, as seq_files. The cursor is the position plus one, since NULL
 * means the end.
 */
#include <linux/capability.h>
#include <linux/cred.h>
#include <linux/fs.h>
#include <linux/proc_fs.h>
#include <linux/sched.h>
#include <linux/seq_file.h>
#include <linux/user_namespace.h>

#include "bindings.h"

#ifndef rs_lower_case_pde_data
#define pde_data PDE_DATA
#endif

/* The credentials are the opener's, so that a setuid program cannot be made to read. */
static const struct rs_proc_file *describe_read(struct seq_file *m, struct rs_reader *reader)
{
	const struct cred *opener = m->file->f_cred;

	rs_current_pid_namespace(&reader->pid_namespace);
	/* Before Linux 5.12, io_uring reads from a kernel thread, for a process of any namespace. */
	if (current->flags & PF_KTHREAD)
		reader->pid_namespace.inode = UINT_MAX;
	reader->euid = __kuid_val(opener->euid);
	/* init_user_ns is GPL-only, and is the one user namespace at level 0. */
	reader->has_host_sys_admin = reader->pid_namespace.inode && !opener->user_ns->level &&
				     file_ns_capable(m->file, opener->user_ns, CAP_SYS_ADMIN);
	return pde_data(file_inode(m->file));
}

static void *start(struct seq_file *m, loff_t *position)
{
	struct rs_reader reader;
	const struct rs_proc_file *file = describe_read(m, &reader);
	loff_t found = file->seek(file, &reader, *position);

	if (found < 0)
		return NULL;
	*position = found;
	return (void *)(found + 1);
}

static void *next(struct seq_file *m, void *cursor, loff_t *position)
{
	*position = (loff_t)cursor;
	return start(m, position);
}

static int show(struct seq_file *m, void *cursor)
{
	struct rs_reader reader;
	const struct rs_proc_file *file = describe_read(m, &reader);

	file->show(file, &reader, (loff_t)cursor - 1, m);
	return 0;
}

static void stop(struct seq_file *m, void *cursor)
{
}

static const struct seq_operations operations = {
	.start = start,
	.next = next,
	.show = show,
	.stop = stop,
};

struct proc_dir_entry *rs_proc_mkdir(const char *path)
{
	return proc_mkdir(path, NULL);
}

struct proc_dir_entry *rs_proc_create(const char *name, struct proc_dir_entry *parent,
				      const struct rs_proc_file *file)
{
	return proc_create_seq_data(name, 0444, parent, &operations, (void *)file);
}

void rs_proc_remove(struct proc_dir_entry *entry)
{
	proc_remove(entry);
}

int rs_seq_write(struct seq_file *out, const void *bytes, unsigned long len)
{
	return seq_write(out, bytes, len) ? -EOVERFLOW : 0;
}
