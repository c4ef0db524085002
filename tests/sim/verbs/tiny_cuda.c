// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A libcuda for checks that run with no guest. Its dma-bufs are empty files. The
 * variable TINY_CUDA makes its GPU "integrated" or "coherent", or its memory "ipc".
 */
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "mock.h"

enum { CONTEXT = 1, MEMORY_TYPE = 2, RDMA_CAPABLE = 15 };
enum { INTEGRATED = 18, USES_HOST_PAGE_TABLES = 100 };
enum { INVALID_VALUE = 1, NOT_SUPPORTED = 801 };

static bool is(const char *kind)
{
	return !strcmp(getenv("TINY_CUDA") ?: "", kind);
}

int cuPointerGetAttributes(unsigned int count, int *names, void **out, uint64_t address)
{
	for (unsigned int i = 0; i < count; i++)
		if (names[i] == CONTEXT)
			*(void **)out[i] = out;
		else if (names[i] == MEMORY_TYPE)
			*(unsigned int *)out[i] = address - MOCK_GPU_MEMORY < 1 << 30 ? 2 : 0;
		else if (names[i] == RDMA_CAPABLE)
			*(unsigned int *)out[i] = !is("ipc") && !is("integrated");
	return 0;
}

int cuDeviceGet(int *device, int ordinal)
{
	*device = ordinal;
	return 0;
}

/* The others that are asked for are the two kinds of GPUDirect RDMA. */
int cuDeviceGetAttribute(int *value, int attribute, int device)
{
	*value = attribute == INTEGRATED ? is("integrated") :
		 attribute == USES_HOST_PAGE_TABLES ? is("coherent") : !is("integrated");
	return 0;
}

int cuMemGetHandleForAddressRange(int *fd, uint64_t address, size_t size, int type, uint64_t flags)
{
	if (is("ipc"))
		return INVALID_VALUE;
	if (is("integrated") || (flags && !is("coherent")))
		return NOT_SUPPORTED;
	*fd = memfd_create(flags ? "pcie" : "dma-buf", MFD_CLOEXEC);
	return ftruncate(*fd, size);
}
