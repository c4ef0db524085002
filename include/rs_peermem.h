/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * /dev/rs_peermem, which exists while rs_peermem runs with its dma-buf backend.
 */
#ifndef RS_PEERMEM_H
#define RS_PEERMEM_H

#include <linux/ioctl.h>
#include <linux/types.h>

#define RS_PEERMEM_DEVICE "/dev/rs_peermem"

/**
 * struct rs_peermem_export - a range of the caller's GPU memory
 * @address: Its start, a multiple of the host's page size.
 * @length: Its length, likewise. The range may lie in several GPU allocations.
 * @flags: Must be 0.
 *
 * Later releases may add fields at the end, in which 0 will mean what happens
 * today. The ioctl's number carries the size, and every release takes every
 * size from this one up, provided that the bytes which it does not know are 0.
 */
struct rs_peermem_export {
	__u64 address;
	__u64 length;
	__u64 flags;
};

/*
 * Returns a close-on-exec dma-buf of exactly that range. The memory stays pinned,
 * and charged to the caller's RLIMIT_MEMLOCK, until the dma-buf's last user is
 * gone. After an error, /proc/driver/rs_peermem/failures has the cause.
 */
#define RS_PEERMEM_EXPORT _IOW(0xd9, 1, struct rs_peermem_export)

#endif
