// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Questions about a pointer.
 */
#include <errno.h>

#include "libcuda.h"

static CUresult get_attribute(const struct buffer *buffer, CUdeviceptr address,
			      CUpointer_attribute attribute, void *out)
{
	const struct buffer *range = buffer->reservation ?: buffer;

	switch (attribute) {
	case CU_POINTER_ATTRIBUTE_CONTEXT:
		*(CUcontext *)out = buffer->id && buffer->kind != PIECE &&
				    buffer->kind != POOLED ? the_context() : NULL;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
		*(int *)out = buffer->id ? 0 : CU_DEVICE_INVALID;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
		*(unsigned int *)out = !buffer->id ? 0 :
				       buffer->kind == HOST || buffer->kind == REGISTERED ?
				       CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_IS_MANAGED:
		*(unsigned int *)out = buffer->kind == MANAGED;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE:
		*(unsigned int *)out = buffer->rdma_capable;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
		*(CUdeviceptr *)out = range->address;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
		*(size_t *)out = range->size;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR:
		*(CUdeviceptr *)out = mapping_start(buffer, address);
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_MAPPING_SIZE:
		*(size_t *)out = buffer->mapping_size;
		return CUDA_SUCCESS;
	case CU_POINTER_ATTRIBUTE_BUFFER_ID:
		*(unsigned long long *)out = buffer->id;
		return CUDA_SUCCESS;
	default:
		return CUDA_ERROR_INVALID_VALUE;
	}
}

CUresult cuPointerGetAttributes(unsigned int count, CUpointer_attribute *attributes, void **out,
				CUdeviceptr address)
{
	static const struct buffer unknown;
	LOCK_BUFFERS();

	TRY(need_init());
	for (unsigned int i = 0; i < count; i++)
		TRY(get_attribute(find_buffer(address) ?: &unknown, address, attributes[i], out[i]));
	return CUDA_SUCCESS;
}

/* Unlike the call above, this one fails for a pointer that CUDA does not know. */
CUresult cuPointerGetAttribute(void *out, CUpointer_attribute attribute, CUdeviceptr address)
{
	LOCK_BUFFERS();
	struct buffer *buffer = find_buffer(address);

	TRY(need_init());
	return buffer ? get_attribute(buffer, address, attribute, out) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemGetAddressRange(CUdeviceptr *start, size_t *size, CUdeviceptr address)
{
	LOCK_BUFFERS();
	struct buffer *buffer = find_buffer(address);

	if (!start && !size)
		return CUDA_SUCCESS;
	TRY(need_context());
	if (!buffer || buffer->kind == RESERVED)
		return CUDA_ERROR_NOT_FOUND;
	if (start)
		*start = buffer->address;
	if (size)
		*size = buffer->size;
	return CUDA_SUCCESS;
}

/* Copies here are synchronous anyway, so there is nothing to remember. */
CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
			       CUdeviceptr address)
{
	LOCK_BUFFERS();
	struct buffer *buffer = find_buffer(address);

	TRY(need_init());
	if (!buffer || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS)
		return CUDA_ERROR_INVALID_VALUE;
	return buffer->kind == PIECE ? CUDA_ERROR_NOT_SUPPORTED : CUDA_SUCCESS;
}

/*
 * A range must start in an allocation, or cover one. In a pool it must also start at
 * the start of a mapping. The real libcuda takes a few more.
 */
static bool may_be_exported(CUdeviceptr address, size_t size)
{
	LOCK_BUFFERS();
	struct buffer *buffer = find_buffer(address);

	return (buffer ? buffer->kind != MANAGED : covers_a_buffer(address, size)) &&
	       !offset_in_pool_mapping(address);
}

CUresult cuMemGetHandleForAddressRange(void *handle, CUdeviceptr address, size_t size,
				       CUmemRangeHandleType type, unsigned long long flags)
{
	int fd;

	TRY(need_context());
	if (type != CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD || !may_be_exported(address, size))
		return CUDA_ERROR_INVALID_VALUE;
	fd = gpu_ioctl(SIM_GPU_EXPORT, address, size, NULL);
	if (fd < 0)
		return errno == EOPNOTSUPP ? CUDA_ERROR_NOT_SUPPORTED :
		       errno == EMFILE ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_ERROR_INVALID_VALUE;
	*(int *)handle = fd;
	return CUDA_SUCCESS;
}
