// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Counts the memory that rs_peermem holds, and makes its allocations fail. Stock
 * kernels have neither kmemleak nor fault injection, and the module under test
 * has no hooks, so this goes by who is on the stack.
 */
#include <linux/hashtable.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/scatterlist.h>
#include <linux/stacktrace.h>
#include <trace/events/kmem.h>

#include "sim.h"

static unsigned long blocks;
module_param(blocks, ulong, 0444);

/* Raw, as a tracepoint may not sleep even on a real-time kernel */
static DEFINE_RAW_SPINLOCK(held_lock);
/* The first `blocks` of these are in use, and are also in `by_pointer`. */
static struct block {
	struct hlist_node node;
	const void *pointer;
	size_t size;
	unsigned long caller;
} held[1 << 17];
static DEFINE_HASHTABLE(by_pointer, 15);

static struct block *find(const void *pointer)
{
	struct block *block;

	hash_for_each_possible(by_pointer, block, node, (unsigned long)pointer)
		if (block->pointer == pointer)
			return block;
	return NULL;
}

static void track(struct block *slot, struct block block)
{
	*slot = block;
	hash_add(by_pointer, &slot->node, (unsigned long)slot->pointer);
}

static int callers_get(char *buffer, const struct kernel_param *param)
{
	int length = 0;

	guard(raw_spinlock_irqsave)(&held_lock);
	for (unsigned long i = 0; i < min(blocks, 8UL); i++)
		length += sysfs_emit_at(buffer, length, "%zu bytes for %pS\n", held[i].size,
					(void *)held[i].caller);
	return length;
}

static const struct kernel_param_ops callers_ops = { .get = callers_get };
module_param_cb(callers, &callers_ops, NULL, 0444);

static int bytes_get(char *buffer, const struct kernel_param *param)
{
	size_t bytes = 0;

	guard(raw_spinlock_irqsave)(&held_lock);
	for (unsigned long i = 0; i < blocks; i++)
		bytes += held[i].size;
	return sysfs_emit(buffer, "%zu\n", bytes);
}

static const struct kernel_param_ops bytes_ops = { .get = bytes_get };
module_param_cb(bytes, &bytes_ops, NULL, 0444);

static struct module *subject, *gpu_driver, *core;

/* What the GPU driver or the core allocates in a call from the module is its own affair. */
static bool called_by_subject(void)
{
	struct module *module = READ_ONCE(subject), *driver = READ_ONCE(gpu_driver);
	unsigned long frames[20];
	unsigned int count;

	if (!module || !driver)
		return false;
	count = stack_trace_save(frames, ARRAY_SIZE(frames), 0);
	for (unsigned int i = 0; i < count; i++) {
		if (within_module(frames[i], driver) ||
		    (core && within_module(frames[i], core)))
			return false;
		if (within_module(frames[i], module))
			return true;
	}
	return false;
}

/* The slab allocator also allocates for itself and for a new cgroup, on whoever's stack it is. */
static bool is_slab_bookkeeping(unsigned long caller)
{
	char name[64];

	snprintf(name, sizeof(name), "%ps", (void *)caller);
	return strstr(name, "pcs_") || strstr(name, "sheaf") || strstr(name, "obj_exts") ||
	       strstr(name, "list_lru");
}

static void on_kmalloc(void *data, unsigned long caller, const void *pointer, size_t wanted,
		       size_t size, gfp_t flags, int node)
{
	if (ZERO_OR_NULL_PTR(pointer) || !in_task() || !called_by_subject() ||
	    is_slab_bookkeeping(caller))
		return;
	guard(raw_spinlock_irqsave)(&held_lock);
	/* A large block is announced twice. */
	if (find(pointer))
		return;
	if (blocks == ARRAY_SIZE(held)) {
		pr_err_ratelimited("VIOLATION: too many blocks to track\n");
		return;
	}
	track(&held[blocks++], (struct block){ .pointer = pointer, .size = size, .caller = caller });
}

#if LINUX_VERSION_CODE < KERNEL_VERSION(6, 0, 0)
/* Older kernels have one tracepoint with the node, and one without. */
static void on_any_node(void *data, unsigned long caller, const void *pointer, size_t wanted,
			size_t size, gfp_t flags)
{
	on_kmalloc(data, caller, pointer, wanted, size, flags, NUMA_NO_NODE);
}

#define watch_kmalloc() \
	(register_trace_kmalloc(on_any_node, NULL) ?: register_trace_kmalloc_node(on_kmalloc, NULL))
#else
#define watch_kmalloc() register_trace_kmalloc(on_kmalloc, NULL)
#endif

static void on_kfree(void *data, unsigned long caller, const void *pointer)
{
	struct block *block, *last;

	guard(raw_spinlock_irqsave)(&held_lock);
	block = find(pointer);
	if (!block)
		return;
	hash_del(&block->node);
	last = &held[--blocks];
	if (block != last) {
		hash_del(&last->node);
		track(block, *last);
	}
}

static int on_module(struct notifier_block *block, unsigned long state, void *data)
{
	struct module *module = data;

	if (!strcmp(module->name, "nvidia") || !strcmp(module->name, "nvidia_p2p"))
		gpu_driver = state == MODULE_STATE_GOING ? NULL : module;
	if (!strcmp(module->name, "sim_core"))
		core = state == MODULE_STATE_GOING ? NULL : module;
	if (!strcmp(module->name, "nvidia_peermem") || !strcmp(module->name, "rs_peermem"))
		WRITE_ONCE(subject, state == MODULE_STATE_GOING ? NULL : module);
	return NOTIFY_OK;
}

static struct notifier_block module_watcher = { .notifier_call = on_module };

static long return_null(void)
{
	return 0;
}

static long return_error(void)
{
	return -ENOMEM;
}

/* The real one also leaves counts behind if it fails part of the way. */
static long fail_sg_alloc_table(struct sg_table *table)
{
	*table = (struct sg_table){ .nents = 1, .orig_nents = 1 };
	return -ENOMEM;
}

/* Each function by which either runtime gets memory. A kernel may lack some. */
static struct allocator {
	struct kprobe probe;
	void *failure;
	bool frees; /* when its second argument, the size, is 0 */
	bool armed;
} allocators[] = {
	{ { .symbol_name = "__kvmalloc_node_noprof" }, return_null },
	{ { .symbol_name = "kvmalloc_node" }, return_null },
	{ { .symbol_name = "rust_helper_krealloc_node_align" }, return_null, true },
	{ { .symbol_name = "rust_helper_kvrealloc_node_align" }, return_null, true },
	{ { .symbol_name = "dma_buf_export" }, return_error },
	{ { .symbol_name = "proc_create_seq_private" }, return_null },
	{ { .symbol_name = "proc_mkdir" }, return_null },
	{ { .symbol_name = "sg_alloc_table" }, fail_sg_alloc_table },
};

/* Counts down to the allocation that fails, and so is 0 once one has. */
static unsigned int fail_nth;

static int before_allocation(struct kprobe *probe, struct pt_regs *regs)
{
	struct allocator *allocator = container_of(probe, struct allocator, probe);

	if (allocator->frees && !regs_get_kernel_argument(regs, 1))
		return 0;
	if (!fail_nth || !called_by_subject() || --fail_nth)
		return 0;
	instruction_pointer_set(regs, (unsigned long)allocator->failure);
	return 1;
}

/* Having one keeps the probe from being optimised, which would ignore the jump. */
static void after_allocation(struct kprobe *probe, struct pt_regs *regs, unsigned long flags)
{
}

/* The probes are slow, so they are set only once a test wants them. */
static int fail_nth_set(const char *value, const struct kernel_param *param)
{
	int error = param_set_uint(value, param);

	for (size_t i = 0; fail_nth && i < ARRAY_SIZE(allocators); i++) {
		struct allocator *allocator = &allocators[i];

		if (allocator->armed)
			continue;
		allocator->probe.pre_handler = before_allocation;
		allocator->probe.post_handler = after_allocation;
		allocator->armed = !register_kprobe(&allocator->probe);
	}
	return error;
}

static const struct kernel_param_ops fail_nth_ops = { .set = fail_nth_set, .get = param_get_uint };
module_param_cb(fail_nth, &fail_nth_ops, &fail_nth, 0644);

/* Watching slows every allocation, so the benchmark starts it late. It never stops. */
static bool watch = true;

static int start_watching(void)
{
	static bool started;

	if (!watch || started)
		return 0;
	started = true;
	return watch_kmalloc() ?: register_trace_kfree(on_kfree, NULL);
}

static int watch_set(const char *value, const struct kernel_param *param)
{
	return param_set_bool(value, param) ?: start_watching();
}

static const struct kernel_param_ops watch_ops = { .set = watch_set, .get = param_get_bool };
module_param_cb(watch, &watch_ops, &watch, 0644);

static int __init heap_init(void)
{
	return register_module_notifier(&module_watcher) ?: start_watching();
}
module_init(heap_init);

MODULE_DESCRIPTION("Watches and fails the allocations of rs_peermem");
MODULE_LICENSE("Dual MIT/GPL");
