/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * All that the Rust code sees of C.
 *
 * This header includes nothing and defines no type of the kernel, the GPU driver or
 * OFED, so the Rust object is the same for all of them. The C files beside it
 * implement it against the installed headers, and hold no policy.
 *
 * A function that returns int returns zero or a negated errno, unless it says otherwise.
 */
#ifndef RS_PEERMEM_BINDINGS_H
#define RS_PEERMEM_BINDINGS_H

struct device;
struct dma_buf;
struct mm_struct;
struct mutex;
struct nvidia_p2p_dma_mapping;
struct nvidia_p2p_page_table;
struct pci_dev;
struct proc_dir_entry;
struct scatterlist;
struct seq_file;
struct sg_table;

/* kernel.c, which checks these against the kernel's */
enum {
	RS_EPERM = 1,
	RS_EINTR = 4,
	RS_EIO = 5,
	RS_E2BIG = 7,
	RS_ENOMEM = 12,
	RS_EFAULT = 14,
	RS_ENODEV = 19,
	RS_EINVAL = 22,
	RS_EMFILE = 24,
	RS_EPROTO = 71,
	RS_EOVERFLOW = 75,
	RS_EOPNOTSUPP = 95,
	RS_ESTALE = 116,
	RS_ERESTARTSYS = 512,
	RS_ENOTSUPP = 524,
};

_Bool rs_try_module_get(void);
void rs_module_put(void);
void rs_msleep(unsigned int milliseconds);
long long rs_unix_time(void);
unsigned long long rs_random(void);
unsigned long long rs_siphash(unsigned long long value, const unsigned long long key[2]);

/* One reader-writer lock. A put is the writer. */
void rs_put_lock(_Bool is_put);
void rs_put_unlock(_Bool is_put);

/* A scatterlist is its first entry and the number of entries. */
struct scatterlist *rs_sg_alloc(unsigned int count);
void rs_sg_free(struct scatterlist *first, unsigned int count);
/* Returns the next entry. */
struct scatterlist *rs_sg_set_dma(struct scatterlist *entry, unsigned long long address,
				  unsigned int len);

/* pci.c. Each function with "get" in its name takes a reference, or returns NULL. */
struct rs_pci_bar {
	unsigned long long start;
	unsigned long long len;
	unsigned long long bus_address;
};

/* NULL unless the device is a PCI device */
struct pci_dev *rs_pci_get(struct device *device);
/* The first device after NULL. Drops the reference to pdev. */
struct pci_dev *rs_pci_get_next(struct pci_dev *pdev);
struct pci_dev *rs_pci_get_upstream_bridge(struct pci_dev *pdev);
void rs_pci_hold(struct pci_dev *pdev);
void rs_pci_put(struct pci_dev *pdev);
unsigned long long rs_pci_address(struct pci_dev *pdev);
/* Returns whether the device has that many memory BARs, and the last of them has an address. */
_Bool rs_pci_memory_bar(struct pci_dev *pdev, unsigned int nth, struct rs_pci_bar *result);
_Bool rs_pci_has_ats_enabled(struct pci_dev *pdev);
/* Returns a number of bytes. */
int rs_pci_config_size(struct pci_dev *pdev);
/* Returns all ones if the read fails. */
unsigned int rs_pci_read_config(struct pci_dev *pdev, unsigned short offset);
/* Also true on an arm64 host whose kernel does not run at EL2 */
_Bool rs_may_be_guest(void);
_Bool rs_has_struct_page(unsigned long long physical);
int rs_dma_map(struct pci_dev *pdev, _Bool is_ram, unsigned long long physical, unsigned int len,
	       unsigned long long *address);
void rs_dma_unmap(struct pci_dev *pdev, _Bool is_ram, unsigned long long address,
		  unsigned int len);

/* module.c */
extern int rs_peerdirect_support;
extern int rs_persistent_api_support;
extern const int rs_persistent_api_default;

/* process.c */
struct rs_pid_namespace {
	/* Both are zero for the initial namespace. */
	unsigned long long init_start_time;
	unsigned int inode;
};

struct rs_process {
	struct rs_pid_namespace pid_namespace;
	/* That namespace's ancestor just below the initial one, or else the initial one */
	struct rs_pid_namespace outermost_pid_namespace;
	int tgid;
	unsigned int euid;
	/* Who made its outermost user namespace, or zero */
	unsigned int namespace_owner;
	unsigned char comm[16];
};

void rs_current_pid_namespace(struct rs_pid_namespace *pid_namespace);
void rs_current_process(struct rs_process *process);
_Bool rs_current_is_exiting(void);
_Bool rs_current_is_killed(void);
int rs_current_pid(void);
int rs_current_tgid(void);

/* procfs.c */
struct rs_reader {
	struct rs_pid_namespace pid_namespace;
	unsigned int euid;
	/* Tested only outside the initial PID namespace */
	_Bool has_host_sys_admin;
};

struct rs_proc_file {
	/* Returns the first position of a record at or after "from", or -1. */
	long long (*seek)(const struct rs_proc_file *file, const struct rs_reader *reader,
			  long long from);
	void (*show)(const struct rs_proc_file *file, const struct rs_reader *reader,
		     long long position, struct seq_file *out);
};

struct proc_dir_entry *rs_proc_mkdir(const char *path);
struct proc_dir_entry *rs_proc_create(const char *name, struct proc_dir_entry *parent,
				      const struct rs_proc_file *file);
void rs_proc_remove(struct proc_dir_entry *entry);
int rs_seq_write(struct seq_file *out, const void *bytes, unsigned long len);

/* nv_p2p.c: the fields that both drivers' tables have, and the values to expect */
unsigned int rs_p2p_table_version(const struct nvidia_p2p_page_table *table);
unsigned int rs_p2p_table_page_size(const struct nvidia_p2p_page_table *table);
unsigned int rs_p2p_table_entries(const struct nvidia_p2p_page_table *table);
unsigned int rs_p2p_mapping_version(const struct nvidia_p2p_dma_mapping *mapping);
unsigned int rs_p2p_mapping_entries(const struct nvidia_p2p_dma_mapping *mapping);
extern const unsigned int rs_p2p_expected_table_version;
extern const unsigned int rs_p2p_expected_mapping_version;

/*
 * A free callback gets only the token of its pin, so nv_p2p.c keeps the one handler
 * and its data. Setting a second fails with EBUSY.
 */
typedef void (*rs_p2p_free_handler)(const void *data, unsigned long long token);
int rs_p2p_set_free_handler(rs_p2p_free_handler handler, const void *data);
void rs_p2p_clear_free_handler(void);

/* discrete.c or tegra.c */
extern const _Bool rs_p2p_has_persistent_pins;
extern const _Bool rs_p2p_has_callback_pins;
extern const unsigned int rs_p2p_expected_page_size;
int rs_p2p_map(struct pci_dev *pdev, struct nvidia_p2p_page_table *table,
	       struct nvidia_p2p_dma_mapping **mapping);
int rs_p2p_unmap(struct pci_dev *pdev, struct nvidia_p2p_page_table *table,
		 struct nvidia_p2p_dma_mapping *mapping);
const unsigned long long *rs_p2p_mapping_addresses(const struct nvidia_p2p_dma_mapping *mapping);

/* discrete.c */
int rs_p2p_get_persistent(unsigned long long start, unsigned long long len,
			  struct nvidia_p2p_page_table **table);
int rs_p2p_put_persistent(unsigned long long start, struct nvidia_p2p_page_table *table);
int rs_p2p_get_with_callback(unsigned long long start, unsigned long long len,
			     struct nvidia_p2p_page_table **table, unsigned long long token);
int rs_p2p_put_with_callback(unsigned long long start, struct nvidia_p2p_page_table *table);
const unsigned char *rs_p2p_table_gpu_uuid(const struct nvidia_p2p_page_table *table);
unsigned long long rs_p2p_table_physical_address(const struct nvidia_p2p_page_table *table,
						 unsigned int index);
unsigned int rs_p2p_mapping_page_size(const struct nvidia_p2p_dma_mapping *mapping);

/* tegra.c */
_Bool rs_tegra_is_gpu_mapping(unsigned long long start, unsigned long long len);
int rs_tegra_get(unsigned long long start, unsigned long long len,
		 struct nvidia_p2p_page_table **table);
void rs_tegra_put(struct nvidia_p2p_page_table *table);
void rs_tegra_free_table(struct nvidia_p2p_page_table *table);
unsigned int rs_tegra_notifier_users(const struct nvidia_p2p_page_table *table);
const unsigned int *rs_tegra_mapping_lengths(const struct nvidia_p2p_dma_mapping *mapping);

/* mm.c */
extern const unsigned int rs_page_shift;
struct mm_struct *rs_mmgrab_current(void);
void rs_mmdrop(struct mm_struct *mm);

/* peer_memory.c. But for acquire, these are the members of struct peer_memory_client. */
struct rs_peer_ops {
	_Bool (*acquire)(const void *data, _Bool revocable, unsigned long address,
			 unsigned long size, void **context);
	int (*get_pages)(unsigned long address, unsigned long size, int write, int force,
			 struct sg_table *header, void *context, unsigned long long core_context);
	int (*dma_map)(struct sg_table *header, void *context, struct device *device, int dmasync,
		       int *nmap);
	int (*dma_unmap)(struct sg_table *header, void *context, struct device *device);
	void (*put_pages)(struct sg_table *header, void *context);
	unsigned long (*get_page_size)(void *context);
	void (*release)(void *context);
};

extern const _Bool rs_peer_core_has_flags;
/* There can be one client that is revocable, and one that is not. */
int rs_peer_register(_Bool revocable, const char *name, _Bool invalidate_unmaps,
		     const struct rs_peer_ops *ops, const void *data);
void rs_peer_unregister(_Bool revocable);
void rs_peer_invalidate(unsigned long long core_context);
void rs_peer_set_header(struct sg_table *header, struct scatterlist *first, unsigned int count);

/* dma_buf.c, which checks this against struct rs_peermem_export */
struct rs_export_request {
	unsigned long long address;
	unsigned long long length;
	unsigned long long flags;
};

/* Returns a file descriptor, or a negated errno. */
typedef int (*rs_export_handler)(const void *data, unsigned long argument, unsigned long size);
/* There can be one. Deregistering waits for the handler, also for files that stay open. */
int rs_device_register(rs_export_handler handler, const void *data);
void rs_device_deregister(void);
int rs_read_export_request(struct rs_export_request *request, unsigned long argument,
			   unsigned long size);

/* The start of a dma-buf's private data */
struct rs_buffer_ops {
	int (*attach)(const struct rs_buffer_ops *buffer, struct device *device, _Bool peer2peer,
		      unsigned int max_segment_size, void **attachment);
	void (*detach)(const struct rs_buffer_ops *buffer, void *attachment);
	/* Returns a table from rs_sg_table_new(), or an ERR_PTR. */
	struct sg_table *(*map)(const void *attachment);
	void (*release)(struct rs_buffer_ops *buffer);
};

struct dma_buf *rs_dma_buf_export(struct rs_buffer_ops *buffer, unsigned long long size);
/* Returns a file descriptor, or a negated errno. */
int rs_dma_buf_fd(struct dma_buf *buffer);
void rs_dma_buf_put(struct dma_buf *buffer);
/* Takes the scatterlist over, unless it returns NULL. */
struct sg_table *rs_sg_table_new(struct scatterlist *first, unsigned int count);

_Bool rs_can_do_mlock(void);
_Bool rs_has_ipc_lock(void);
unsigned long long rs_memlock_limit(void);
/* Returns the new total. */
long long rs_pinned_vm_add(struct mm_struct *mm, long long pages);

/* freestanding.c */
void rs_bug(void);
void *rs_kvmalloc_array(unsigned long count, unsigned long size, _Bool charged);
void rs_kvfree(void *block);
/* For rs_kvfree(). Each class is one to lockdep. */
struct mutex *rs_mutex_new(unsigned char lock_class);
void rs_mutex_lock(struct mutex *lock);
void rs_mutex_unlock(struct mutex *lock);
void rs_pr_err(const char *line);
void rs_pr_info(const char *line);
void rs_pr_warn(const char *line);

#endif
