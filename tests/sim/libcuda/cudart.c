// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A stand-in for libcudart. The real one reaches libcuda through private tables,
 * and so cannot run over the simulation. The errors here have the same numbers in
 * both APIs.
 */
#include "cudart.h"
#include "libcuda.h"

/* Gives a thread that has no context the device's primary one. */
static CUresult enter(void)
{
	CUcontext context;

	TRY(cuInit(0));
	TRY(cuCtxGetCurrent(&context));
	if (!context)
		TRY(cuDevicePrimaryCtxRetain(&context, 0));
	return cuCtxSetCurrent(context);
}

int cudaGetDeviceCount(int *count)
{
	return cuInit(0) ?: cuDeviceGetCount(count);
}

int cudaGetDevice(int *device)
{
	*device = 0;
	return cuInit(0);
}

int cudaDeviceGetAttribute(int *value, int attribute, int device)
{
	return cuInit(0) ?: cuDeviceGetAttribute(value, attribute, device);
}

int cudaDeviceGetPCIBusId(char *id, int size, int device)
{
	return cuInit(0) ?: cuDeviceGetPCIBusId(id, size, device);
}

int cudaSetDevice(int ordinal)
{
	CUdevice device;

	return cuInit(0) ?: cuDeviceGet(&device, ordinal) ?: enter();
}

int cudaDeviceSynchronize(void)
{
	return enter() ?: cuCtxSynchronize();
}

int cudaMalloc(void **address, size_t size)
{
	return enter() ?: cuMemAlloc((CUdeviceptr *)address, size);
}

int cudaMallocManaged(void **address, size_t size, unsigned int flags)
{
	return enter() ?: cuMemAllocManaged((CUdeviceptr *)address, size, flags);
}

int cudaFree(void *address)
{
	TRY(enter());
	return address ? cuMemFree((CUdeviceptr)address) : CUDA_SUCCESS;
}

/* The addresses tell the direction. */
int cudaMemcpy(void *to, const void *from, size_t size, int kind)
{
	return enter() ?: cuMemcpy((CUdeviceptr)to, (CUdeviceptr)from, size);
}

int cudaMemset(void *address, int value, size_t size)
{
	return enter() ?: cuMemsetD8((CUdeviceptr)address, value, size);
}

const char *cudaGetErrorString(int error)
{
	const char *text;

	return cuGetErrorString(error, &text) ? "unrecognized error code" : text;
}
