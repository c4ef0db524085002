// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Virtual memory management. A handle's memory lies at addresses of its own, which
 * no program learns, and each piece is an alias of it. Access rights are not kept.
 */
#include <stdlib.h>

#include "libcuda.h"

struct handle {
	CUmemAllocationProp properties;
	CUdeviceptr memory;
	size_t size;
	/* The program's, and one for each piece */
	unsigned int references;
	unsigned int pieces;
};

static void put_handle(struct handle *handle)
{
	if (--handle->references)
		return;
	gpu_ioctl(SIM_GPU_FREE, handle->memory, 0, NULL);
	unreserve(handle->memory, handle->size);
	free(handle);
}

void forget_piece(struct buffer *piece)
{
	gpu_ioctl(SIM_GPU_FREE, piece->address, 0, NULL);
	piece->handle->pieces--;
	put_handle(piece->handle);
}

static bool is_granular(size_t size)
{
	return size && !(size % GRANULE);
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *properties,
				       CUmemAllocationGranularity_flags option)
{
	*granularity = GRANULE;
	return need_init();
}

CUresult cuMemAddressReserve(CUdeviceptr *address, size_t size, size_t alignment, CUdeviceptr hint,
			     unsigned long long flags)
{
	LOCK_BUFFERS();

	TRY(need_init());
	if (!is_granular(size))
		return CUDA_ERROR_INVALID_VALUE;
	*address = reserve(size);
	return *address && add_buffer(RESERVED, *address, size) ? CUDA_SUCCESS :
								  CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemAddressFree(CUdeviceptr address, size_t size)
{
	LOCK_BUFFERS();
	struct buffer *buffer = find_buffer(address);

	TRY(need_init());
	if (!buffer || buffer->kind != RESERVED || buffer->address != address ||
	    buffer->size != size || find_piece(address, size))
		return CUDA_ERROR_INVALID_VALUE;
	release(buffer);
	return CUDA_SUCCESS;
}

CUresult cuMemCreate(CUmemGenericAllocationHandle *created, size_t size,
		     const CUmemAllocationProp *properties, unsigned long long flags)
{
	struct handle *handle;
	CUdeviceptr memory;
	LOCK_BUFFERS();

	TRY(need_init());
	if (!is_granular(size))
		return CUDA_ERROR_INVALID_VALUE;
	handle = malloc(sizeof(*handle));
	memory = reserve(size);
	if (!handle || !memory || !allocate_unpinnable(memory, size)) {
		free(handle);
		return CUDA_ERROR_OUT_OF_MEMORY;
	}
	*handle = (struct handle){ *properties, memory, size, .references = 1 };
	*created = (CUmemGenericAllocationHandle)handle;
	return CUDA_SUCCESS;
}

CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
	LOCK_BUFFERS();

	TRY(need_init());
	put_handle((struct handle *)handle);
	return CUDA_SUCCESS;
}

CUresult cuMemMap(CUdeviceptr address, size_t size, size_t offset,
		  CUmemGenericAllocationHandle mapped, unsigned long long flags)
{
	struct handle *handle = (struct handle *)mapped;
	LOCK_BUFFERS();
	struct buffer *reservation = find_buffer(address), *piece;

	TRY(need_init());
	if (offset || size != handle->size)
		return CUDA_ERROR_NOT_SUPPORTED;
	if (!reservation || reservation->kind != RESERVED || address % GRANULE ||
	    find_buffer(address + size - 1) != reservation || find_piece(address, size))
		return CUDA_ERROR_INVALID_VALUE;
	if (gpu_ioctl(SIM_GPU_ALIAS, address, size, (void *)handle->memory))
		return CUDA_ERROR_OUT_OF_MEMORY;
	piece = add_buffer(PIECE, address, size);
	if (!piece)
		return CUDA_ERROR_OUT_OF_MEMORY;
	piece->rdma_capable = handle->properties.allocFlags.gpuDirectRDMACapable;
	piece->reservation = reservation;
	piece->handle = handle;
	/* Of a handle's mappings, nv-p2p knows only the first. */
	if (handle->pieces++ || !piece->rdma_capable)
		gpu_ioctl(SIM_GPU_HIDE, address, 0, NULL);
	handle->references++;
	return CUDA_SUCCESS;
}

static bool is_inside_a_piece(CUdeviceptr address)
{
	struct buffer *piece = find_piece(address, 1);

	return piece && piece->address != address;
}

CUresult cuMemUnmap(CUdeviceptr address, size_t size)
{
	struct buffer *piece;
	LOCK_BUFFERS();

	TRY(need_init());
	if (is_inside_a_piece(address) || is_inside_a_piece(address + size))
		return CUDA_ERROR_INVALID_VALUE;
	while ((piece = find_piece(address, size)))
		release(piece);
	return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr address, size_t size, const CUmemAccessDesc *access,
			size_t count)
{
	struct buffer *piece;
	LOCK_BUFFERS();

	TRY(need_init());
	for (CUdeviceptr at = address; at < address + size; at = piece->address + piece->size) {
		piece = find_piece(at, 1);
		if (!piece)
			return CUDA_ERROR_INVALID_VALUE;
	}
	return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
	LOCK_BUFFERS();
	struct buffer *piece = find_piece((CUdeviceptr)address, 1);

	TRY(need_init());
	if (!piece)
		return CUDA_ERROR_INVALID_VALUE;
	piece->handle->references++;
	*handle = (CUmemGenericAllocationHandle)piece->handle;
	return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *properties,
						CUmemGenericAllocationHandle handle)
{
	*properties = ((struct handle *)handle)->properties;
	return need_init();
}
