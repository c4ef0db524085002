// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Copies. Each is done when its call returns, so streams and events have no state.
 */
#include <stdlib.h>
#include <string.h>

#include "libcuda.h"

/* Copies between the host's bytes and whatever kind of memory is at address. */
static CUresult transfer(enum sim_gpu_ioctl direction, CUdeviceptr address, void *bytes,
			 size_t size)
{
	LOCK_BUFFERS();
	struct buffer *buffer = find_buffer(address);
	struct buffer *range = buffer && buffer->reservation ? buffer->reservation : buffer;

	if (range && size > range->address + range->size - address)
		return CUDA_ERROR_INVALID_VALUE;
	if (range && range->kind != HOST && range->kind != REGISTERED)
		return gpu_ioctl(direction, address, size, bytes) ? CUDA_ERROR_INVALID_VALUE :
								    CUDA_SUCCESS;
	if (direction == SIM_GPU_COPY_IN)
		memcpy((void *)address, bytes, size);
	else
		memcpy(bytes, (void *)address, size);
	return CUDA_SUCCESS;
}

CUresult cuMemcpy(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	CUresult result;
	void *bytes;

	TRY(need_context());
	bytes = malloc(size);
	if (!bytes)
		return CUDA_ERROR_OUT_OF_MEMORY;
	result = transfer(SIM_GPU_COPY_OUT, from, bytes, size);
	/* Stands for a bad GPU on one of several nodes that share a guest. */
	if (size && getenv("SIM_CUDA_CORRUPTS"))
		++*(char *)bytes;
	result = result ?: transfer(SIM_GPU_COPY_IN, to, bytes, size);
	free(bytes);
	return result;
}

CUresult cuMemcpyDtoD(CUdeviceptr to, CUdeviceptr from, size_t size)
{
	return cuMemcpy(to, from, size);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void *from, size_t size)
{
	return cuMemcpy(to, (CUdeviceptr)from, size);
}

CUresult cuMemcpyDtoH(void *to, CUdeviceptr from, size_t size)
{
	return cuMemcpy((CUdeviceptr)to, from, size);
}

CUresult cuMemcpyAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	return cuMemcpy(to, from, size);
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
	return cuMemcpy(to, from, size);
}

CUresult cuMemsetD8(CUdeviceptr to, unsigned char value, size_t size)
{
	void *bytes = malloc(size);
	CUresult result = bytes ? cuMemcpyHtoD(to, memset(bytes, value, size), size) :
				  CUDA_ERROR_OUT_OF_MEMORY;

	free(bytes);
	return result;
}

/* What every handle points to */
static char token;

CUresult cuStreamCreate(CUstream *stream, unsigned int flags)
{
	*stream = (CUstream)&token;
	return need_context();
}

CUresult cuEventCreate(CUevent *event, unsigned int flags)
{
	*event = (CUevent)&token;
	return need_context();
}

#define NOTHING_TO_DO(name, ...) CUresult name(__VA_ARGS__) { return need_init(); }

NOTHING_TO_DO(cuEventDestroy, CUevent event)
NOTHING_TO_DO(cuEventQuery, CUevent event)
NOTHING_TO_DO(cuEventRecord, CUevent event, CUstream stream)
NOTHING_TO_DO(cuStreamDestroy, CUstream stream)
NOTHING_TO_DO(cuStreamSynchronize, CUstream stream)
