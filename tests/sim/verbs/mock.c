// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A libibverbs with no device, which has the functions of version 59. It refuses
 * every pointer but one, takes every dma-buf, and prints what it was given.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "mock.h"

const char *ibv_get_sysfs_path(void)
{
	return "/mock";
}

/* Like the real one, this calls through the PLT. */
const char *ibv_get_device_list(void)
{
	return ibv_get_sysfs_path();
}

/* These two return a sign of what they were given. */
const char *ibv_alloc_pd(const char *context)
{
	return context;
}

const char *ibv_import_pd(const char *context, uint32_t handle)
{
	return context + handle;
}

static struct mr *register_pointer(void *addr)
{
	static struct mr mr;

	if (addr == MOCK_HOST_MEMORY)
		return &mr;
	errno = ENOMEM;
	return NULL;
}

struct mr *ibv_reg_mr_iova2(void *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	return register_pointer(addr);
}

/* Like the real ones, these two call through the PLT. */
struct mr *ibv_reg_mr_iova(void *pd, void *addr, size_t length, uint64_t iova, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, iova, access);
}

struct mr *ibv_reg_mr(void *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uint64_t)addr, access);
}

struct mr *ibv_reg_dmabuf_mr(void *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
			     int access)
{
	static struct mr mr;

	printf(" size=%ld cloexec=%d offset=%lu access=%#x", lseek(fd, 0, SEEK_END),
	       fcntl(fd, F_GETFD), offset, access);
	mr = (struct mr){ .pd = pd, .addr = (void *)offset, .length = length, .iova = iova };
	return &mr;
}

struct mr *ibv_reg_mr_ex(void *pd, struct mr_init_attr *attr)
{
	if (!(attr->comp_mask & MASK_FD))
		return register_pointer(attr->addr);
	printf(" mask=%#lx dmah=%p", attr->comp_mask, attr->dmah);
	return ibv_reg_dmabuf_mr(pd, attr->fd_offset, attr->length, attr->iova, attr->fd,
				 attr->access);
}
