/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the doubles offer to user space, beyond their module parameters, and
 * what they share.
 */
#ifndef SIM_H
#define SIM_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define SIM_GPU_PAGE 0x10000ULL
#define SIM_GPU_FRAMES (1UL << 18)

/* How long a test waits for an event. It only ends a hang: no slow or busy host comes near it. */
#define SIM_PATIENCE_SECONDS 600

/*
 * /dev/sim_gpu. Only the copies, the import and the alias use host. A mapping of the
 * device is of the allocation at the same address, and cannot be pinned.
 */
struct sim_gpu_range {
	__u64 address;
	__u64 size;
	__u64 host;
};

enum sim_gpu_ioctl {
	SIM_GPU_ALLOCATE = _IOW('G', 1, struct sim_gpu_range),
	SIM_GPU_FREE = _IOW('G', 2, struct sim_gpu_range),
	SIM_GPU_COPY_IN = _IOW('G', 3, struct sim_gpu_range),
	SIM_GPU_COPY_OUT = _IOW('G', 4, struct sim_gpu_range),
	SIM_GPU_EXPORT = _IOW('G', 5, struct sim_gpu_range), /* returns a dma-buf */
	/* Leaves only this part of an allocation at its addresses. CUDA cannot, but RM can. */
	SIM_GPU_SHORTEN = _IOW('G', 6, struct sim_gpu_range),
	/* Attaches to the dma-buf whose descriptor is in host, with the RM lock held as RM does. */
	SIM_GPU_IMPORT = _IOW('G', 7, struct sim_gpu_range),
	/* Makes an allocation of the same memory as the one at host. */
	SIM_GPU_ALIAS = _IOW('G', 8, struct sim_gpu_range),
	/* Hides an allocation from nv-p2p, as one that libcuda has not registered is. */
	SIM_GPU_HIDE = _IOW('G', 9, struct sim_gpu_range),
};

/*
 * /dev/sim_core offers ranges to the peer clients with no NIC in the way,
 * and so also those that the kernel would refuse first. An open file holds one
 * region, until it is closed.
 */
enum sim_device {
	SIM_DEVICE_PCI,
	SIM_DEVICE_NOT_PCI,
	SIM_DEVICE_NONE,
};

struct sim_segment {
	__u64 address;
	__u64 size;
};

struct sim_core_offer {
	__u64 address;
	__u64 size;
	__u64 device;
	__u64 irrevocable; /* as a queue's buffer is, which the NIC cannot give up */
	__u64 segments; /* an array of struct sim_segment, for the result */
	__u64 capacity;
};

enum sim_core_ioctl {
	/* Returns the number of segments. ENXIO means that every client declined. */
	SIM_CORE_OFFER = _IOW('C', 1, struct sim_core_offer),
	/* As the NIC would. The address is one on the bus, and the range stays in one host page. */
	SIM_CORE_DMA_WRITE = _IOW('C', 2, struct sim_gpu_range),
	SIM_CORE_DMA_READ = _IOW('C', 3, struct sim_gpu_range),
};

/*
 * /dev/sim_importer takes a dma-buf with no NIC in the way. An open file holds one
 * import or one attachment, until it is closed.
 */
struct sim_importer_request {
	__u64 fd;
	__u64 offset;
	__u64 size;
	__u64 device; /* enum sim_device */
	__u64 no_peer_to_peer;
	__u64 data; /* the bytes of a copy, or an array of size struct sim_segment */
};

enum sim_importer_ioctl {
	/* Through the RDMA core, as a NIC's driver does it */
	SIM_IMPORTER_IMPORT = _IOW('I', 1, struct sim_importer_request),
	/* By DMA, at an offset into an import that is of the whole dma-buf */
	SIM_IMPORTER_WRITE = _IOW('I', 2, struct sim_importer_request),
	SIM_IMPORTER_READ = _IOW('I', 3, struct sim_importer_request),
	/* Attaches, and maps twice. Returns the number of segments. */
	SIM_IMPORTER_ATTACH = _IOW('I', 4, struct sim_importer_request),
};

#define SIM_BENCH_MAX_NICS 8

/* /dev/sim_bench counts the instructions of each of some cycles, if QEMU's clock does. */
struct sim_bench_request {
	__u64 address;
	__u64 size;
	__u64 bare; /* nv-p2p alone, with no client */
	__u64 revocable; /* as an MR is, so that a client may make a callback pin */
	__u64 nics; /* how many regions of the range are live at once */
	__u64 rounds;
	__u64 counts; /* an array of __u64, for the result */
};

enum sim_bench_ioctl {
	SIM_BENCH_RUN = _IOW('B', 1, struct sim_bench_request),
};

#ifdef __KERNEL__
#include <linux/pci.h>
#include <linux/version.h>

#include "guard.h"

/* Any such line in the log fails the scenario. */
#define violation(fmt, ...) pr_err("VIOLATION: " fmt "\n", ##__VA_ARGS__)

#define violated(broken, ...) ({		\
	bool __broken = (broken);		\
						\
	if (__broken)				\
		violation(__VA_ARGS__);		\
	__broken;				\
})

#define COUNTER(name) static unsigned long name; module_param(name, ulong, 0444)
#define KNOB(name, value) static int name = value; module_param(name, int, 0644)

/* bus/bus.c */
extern DECLARE_BITMAP(sim_frames_used, SIM_GPU_FRAMES);
extern struct pci_dev *sim_nic;
void sim_pause(const char *point);
void *sim_dma_begin(u64 address);
void sim_dma_end(void *access);
int sim_dma_copy(u64 address, u64 host, u64 size, bool write);

/* core/clients.c */
int sim_core_cycle(u64 address, u64 size, unsigned int nics, bool revocable);

/* importer/import.c */
struct ib_umem *sim_import(int fd, u64 offset, u64 size);

#define SIM_IMPORT_DMA_BUF MODULE_INFO(import_ns, "DMA_BUF")

/* QEMU's ivshmem-plain. Its BAR 2 is the GPU's memory, and has no struct page. */
#define SIM_GPU_BAR 2
#define sim_get_gpu() pci_get_device(0x1af4, 0x1110, NULL)
#endif

#endif
