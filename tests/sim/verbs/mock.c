// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Sends the commands that rdma-core 64 sends for each kind of registration.
 */
#include <sys/ioctl.h>

#include "mock.h"

#define PD 3

#define ATTRIBUTE(id, size, value) \
	{ .attr_id = id, .len = size, .flags = UVERBS_ATTR_F_MANDATORY, .data = (uint64_t)(value) }
#define POINTER(id, object) ATTRIBUTE(id, sizeof(object), &(object))
#define SEND(object, method, attributes) \
	send_command(object, method, attributes, sizeof(attributes) / sizeof(*attributes))

uint32_t mock_driver = RDMA_DRIVER_MLX5;
struct ib_uverbs_attr mock_extra;

static struct mr mr;

/* The first attribute gets any new handle. */
static int send_command(uint16_t object, uint16_t method, struct ib_uverbs_attr *attributes,
			size_t count)
{
	uint64_t room[40];
	struct ib_uverbs_ioctl_hdr *command = (void *)room;

	*command = (struct ib_uverbs_ioctl_hdr){
		.object_id = object, .method_id = method, .driver_id = mock_driver,
	};
	for (size_t i = 0; i < count; i++)
		command->attrs[command->num_attrs++] = attributes[i];
	if (mock_extra.flags)
		command->attrs[command->num_attrs++] = mock_extra;
	command->length = sizeof(*command) + command->num_attrs * sizeof(*attributes);
	if (ioctl(MOCK_FD, RDMA_VERBS_IOCTL, command))
		return -1;
	attributes[0] = command->attrs[0];
	return 0;
}

struct mr *ibv_reg_mr_iova2(void *pd, void *addr, size_t length, uint64_t iova, unsigned int access)
{
	struct ib_uverbs_reg_mr request = { 0, (uint64_t)addr, length, iova, PD, access };
	struct ib_uverbs_reg_mr_resp response = { 0 };
	struct ib_uverbs_attr attributes[] = {
		ATTRIBUTE(UVERBS_ATTR_WRITE_CMD, 8, IB_USER_VERBS_CMD_REG_MR),
		POINTER(UVERBS_ATTR_CORE_IN, request),
		POINTER(UVERBS_ATTR_CORE_OUT, response),
	};

	if (SEND(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, attributes))
		return NULL;
	mr = (struct mr){ response.mr_handle, response.lkey, response.rkey };
	return &mr;
}

struct mr *ibv_reg_mr(void *pd, void *addr, size_t length, int access)
{
	return ibv_reg_mr_iova2(pd, addr, length, (uint64_t)addr, access);
}

struct mr *ibv_reg_dmabuf_mr(void *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
			     int access)
{
	struct ib_uverbs_attr attributes[] = {
		ATTRIBUTE(UVERBS_ATTR_REG_DMABUF_MR_HANDLE, 0, 0),
		POINTER(UVERBS_ATTR_REG_DMABUF_MR_RESP_LKEY, mr.lkey),
		POINTER(UVERBS_ATTR_REG_DMABUF_MR_RESP_RKEY, mr.rkey),
		ATTRIBUTE(UVERBS_ATTR_REG_DMABUF_MR_PD_HANDLE, 0, PD),
		ATTRIBUTE(UVERBS_ATTR_REG_DMABUF_MR_OFFSET, 8, offset),
		ATTRIBUTE(UVERBS_ATTR_REG_DMABUF_MR_LENGTH, 8, length),
		ATTRIBUTE(UVERBS_ATTR_REG_DMABUF_MR_IOVA, 8, iova),
		ATTRIBUTE(UVERBS_ATTR_REG_DMABUF_MR_FD, 4, fd),
		ATTRIBUTE(UVERBS_ATTR_REG_DMABUF_MR_ACCESS_FLAGS, 4, access),
	};

	return SEND(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_DMABUF_MR, attributes) ? NULL : &mr;
}

struct mr *mock_rereg_mr(void)
{
	struct ib_uverbs_rereg_mr request = { .mr_handle = mr.handle };
	struct ib_uverbs_attr attributes[] = {
		ATTRIBUTE(UVERBS_ATTR_WRITE_CMD, 8, IB_USER_VERBS_CMD_REREG_MR),
		POINTER(UVERBS_ATTR_CORE_IN, request),
	};

	return SEND(UVERBS_OBJECT_DEVICE, UVERBS_METHOD_INVOKE_WRITE, attributes) ? NULL : &mr;
}

struct mr *mock_reg_mr_ex(void *addr, size_t length, uint64_t iova, unsigned int access)
{
	struct ib_uverbs_attr attributes[] = {
		ATTRIBUTE(UVERBS_ATTR_REG_MR_HANDLE, 0, 0),
		ATTRIBUTE(UVERBS_ATTR_REG_MR_ADDR, 8, addr),
		ATTRIBUTE(UVERBS_ATTR_REG_MR_IOVA, 8, iova),
		POINTER(UVERBS_ATTR_REG_MR_RESP_LKEY, mr.lkey),
		POINTER(UVERBS_ATTR_REG_MR_RESP_RKEY, mr.rkey),
		ATTRIBUTE(UVERBS_ATTR_REG_MR_PD_HANDLE, 0, PD),
		ATTRIBUTE(UVERBS_ATTR_REG_MR_LENGTH, 8, length),
		ATTRIBUTE(UVERBS_ATTR_REG_MR_ACCESS_FLAGS, 4, access),
	};

	if (SEND(UVERBS_OBJECT_MR, UVERBS_METHOD_REG_MR, attributes))
		return NULL;
	mr.handle = attributes[0].data;
	return &mr;
}

/* The id of the umem is returned as the lkey. */
struct mr *mock_devx_umem_reg(void *addr, size_t length, unsigned int access)
{
	struct ib_uverbs_attr attributes[] = {
		ATTRIBUTE(MLX5_IB_ATTR_DEVX_UMEM_REG_HANDLE, 0, 0),
		ATTRIBUTE(MLX5_IB_ATTR_DEVX_UMEM_REG_ADDR, 8, addr),
		ATTRIBUTE(MLX5_IB_ATTR_DEVX_UMEM_REG_LEN, 8, length),
		ATTRIBUTE(MLX5_IB_ATTR_DEVX_UMEM_REG_ACCESS, 4, access),
		ATTRIBUTE(MLX5_IB_ATTR_DEVX_UMEM_REG_PGSZ_BITMAP, 8, 1 << 16),
		POINTER(MLX5_IB_ATTR_DEVX_UMEM_REG_OUT_ID, mr.lkey),
	};

	if (SEND(MLX5_IB_OBJECT_DEVX_UMEM, MLX5_IB_METHOD_DEVX_UMEM_REG, attributes))
		return NULL;
	mr.handle = attributes[0].data;
	mr.rkey = ~mr.lkey;
	return &mr;
}
