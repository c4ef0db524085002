// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Answers verbs commands on MOCK_FD. It refuses every pointer but one, takes every
 * dma-buf that holds the range, and prints what it was given. It has one region,
 * and claims a max_mr_size of 256 MiB and no atomics.
 */
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mock.h"

#define HANDLE 5
#define HAS(id) mock_attribute(command, id)
#define DATA(id) (HAS(id)->data)
#define PUT(id, type, value) (*(type *)DATA(id) = (value))

static struct {
	uint32_t key;
	uint64_t length, iova;
} region;

int mock_region_is(const struct mr *mr, size_t length, uint64_t iova)
{
	return mr->handle == HANDLE && mr->lkey == region.key && mr->rkey == ~region.key &&
	       length == region.length && iova == region.iova;
}

struct ib_uverbs_attr *mock_attribute(struct ib_uverbs_ioctl_hdr *command, uint16_t id)
{
	for (int i = 0; i < command->num_attrs; i++)
		if (command->attrs[i].attr_id == id)
			return &command->attrs[i];
	return NULL;
}

static int import(int fd, uint64_t offset, uint64_t length, uint64_t iova, uint32_t access)
{
	off_t size = lseek(fd, 0, SEEK_END);

	if (size < 0 || offset + length > (uint64_t)size)
		return EINVAL;
	printf(" size=%ld cloexec=%d offset=%lu access=%#x", size, fcntl(fd, F_GETFD), offset,
	       access);
	region = (typeof(region)){ region.key + 1, length, iova };
	return 0;
}

static int invoke_write(struct ib_uverbs_ioctl_hdr *command)
{
	const struct ib_uverbs_reg_mr *request = (void *)DATA(UVERBS_ATTR_CORE_IN);

	if (DATA(UVERBS_ATTR_WRITE_CMD) == IB_USER_VERBS_CMD_REREG_MR)
		return 0;
	if (DATA(UVERBS_ATTR_WRITE_CMD) ==
	    (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_QUERY_DEVICE)) {
		PUT(UVERBS_ATTR_CORE_OUT, struct ib_uverbs_ex_query_device_resp,
		    ((struct ib_uverbs_ex_query_device_resp){ .base.max_mr_size = 256 << 20 }));
		return 0;
	}
	if (request->start != (uint64_t)MOCK_HOST_MEMORY)
		return ENOMEM;
	region = (typeof(region)){ region.key + 1, request->length, request->hca_va };
	PUT(UVERBS_ATTR_CORE_OUT, struct ib_uverbs_reg_mr_resp,
	    ((struct ib_uverbs_reg_mr_resp){ HANDLE, region.key, ~region.key }));
	return 0;
}

#define IMPORT(method, offset) ({								\
	int error = import(DATA(method##_FD), DATA(method##_##offset), DATA(method##_LENGTH),	\
			   DATA(method##_IOVA), DATA(method##_ACCESS_FLAGS));			\
												\
	DATA(method##_HANDLE) = HANDLE;								\
	PUT(method##_RESP_LKEY, uint32_t, region.key);						\
	PUT(method##_RESP_RKEY, uint32_t, ~region.key);						\
	error;											\
})

static int mr_method(struct ib_uverbs_ioctl_hdr *command)
{
	switch (command->method_id) {
	case UVERBS_METHOD_REG_DMABUF_MR:
		return IMPORT(UVERBS_ATTR_REG_DMABUF_MR, OFFSET);
	case UVERBS_METHOD_REG_MR:
		if (HAS(UVERBS_ATTR_REG_MR_ADDR))
			return HAS(UVERBS_ATTR_REG_MR_FD) ? EINVAL : ENOMEM;
		if (HAS(UVERBS_ATTR_REG_MR_DMA_HANDLE))
			printf(" dmah=%llu", DATA(UVERBS_ATTR_REG_MR_DMA_HANDLE));
		return IMPORT(UVERBS_ATTR_REG_MR, FD_OFFSET);
	case UVERBS_METHOD_QUERY_MR:
		PUT(UVERBS_ATTR_QUERY_MR_RESP_LKEY, uint32_t, region.key);
		PUT(UVERBS_ATTR_QUERY_MR_RESP_RKEY, uint32_t, ~region.key);
		PUT(UVERBS_ATTR_QUERY_MR_RESP_LENGTH, uint64_t, region.length);
		PUT(UVERBS_ATTR_QUERY_MR_RESP_IOVA, uint64_t, region.iova);
		return DATA(UVERBS_ATTR_QUERY_MR_HANDLE) == HANDLE ? 0 : EINVAL;
	default:
		return EPROTONOSUPPORT;
	}
}

static int devx_umem_reg(struct ib_uverbs_ioctl_hdr *command)
{
	struct ib_uverbs_attr *fd = HAS(MLX5_IB_ATTR_DEVX_UMEM_REG_DMABUF_FD);
	int error;

	if (!fd)
		return ENOMEM;
	printf(" fd_flags=%d page_sizes=%#llx", fd->flags,
	       DATA(MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP));
	error = import(fd->data, DATA(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR),
		       DATA(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN), 0,
		       DATA(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS));
	DATA(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE) = HANDLE;
	PUT(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, uint32_t, region.key);
	return error;
}

static int answer(struct ib_uverbs_ioctl_hdr *command)
{
	int error = mock_check ? mock_check(command) : 0;

	return error ?:
	       command->object_id == UVERBS_OBJECT_DEVICE ? invoke_write(command) :
	       command->object_id == UVERBS_OBJECT_MR ? mr_method(command) : devx_umem_reg(command);
}

__attribute__((constructor)) static void open_device(void)
{
	int fd = open("/dev/null", O_RDWR);

	dup2(fd, MOCK_FD);
	close(fd);
}

int ioctl(int fd, unsigned long request, ...)
{
	va_list arguments;
	void *argument;
	int error;

	va_start(arguments, request);
	argument = va_arg(arguments, void *);
	va_end(arguments);
	if (fd != MOCK_FD)
		return syscall(SYS_ioctl, fd, request, argument);
	/* Any other request returns its argument, to show that both get through. */
	if (request != RDMA_VERBS_IOCTL)
		return (intptr_t)argument;
	error = answer(argument);
	if (error)
		errno = error;
	return error ? -1 : 0;
}
