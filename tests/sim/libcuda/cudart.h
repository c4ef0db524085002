/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The part of CUDA's runtime API that ucx_perftest and NCCL's transport use. Each
 * function but the last returns a cudaError_t.
 */
#include <stddef.h>

#define CUDA_MEMCPY_DEFAULT 4

int cudaDeviceGetAttribute(int *value, int attribute, int device);
int cudaDeviceGetPCIBusId(char *id, int size, int device);
int cudaDeviceSynchronize(void);
int cudaFree(void *address);
int cudaGetDevice(int *device);
int cudaGetDeviceCount(int *count);
int cudaMalloc(void **address, size_t size);
int cudaMallocManaged(void **address, size_t size, unsigned int flags);
int cudaMemcpy(void *to, const void *from, size_t size, int kind);
int cudaMemset(void *address, int value, size_t size);
int cudaSetDevice(int device);
const char *cudaGetErrorString(int error);
