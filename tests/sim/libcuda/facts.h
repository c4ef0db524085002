/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the programs share that run alike on a real GPU and in the rig.
 */
#include <cuda.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

#define KIB 1024UL
#define MIB (1024 * KIB)
#define MUST(call) must(call, #call)
#define SHOW(call) printf("%s: %d\n", #call, (int)(call))

static void must(CUresult result, const char *call)
{
	if (result) {
		fprintf(stderr, "%s returned %d\n", call, result);
		exit(1);
	}
}

static inline CUmemAllocationProp device_memory(bool rdma_capable)
{
	return (CUmemAllocationProp){
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location.type = CU_MEM_LOCATION_TYPE_DEVICE,
		.allocFlags.gpuDirectRDMACapable = rdma_capable,
	};
}

static inline CUresult allow_access(CUdeviceptr address, size_t size)
{
	CUmemAccessDesc access = { device_memory(true).location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };

	return cuMemSetAccess(address, size, &access, 1);
}

static inline CUdeviceptr two_pieces(bool rdma_capable)
{
	CUmemAllocationProp properties = device_memory(rdma_capable);
	CUmemGenericAllocationHandle piece;
	CUdeviceptr address;

	MUST(cuMemAddressReserve(&address, 4 * MIB, 0, 0, 0));
	for (size_t offset = 0; offset < 4 * MIB; offset += 2 * MIB) {
		MUST(cuMemCreate(&piece, 2 * MIB, &properties, 0));
		MUST(cuMemMap(address + offset, 2 * MIB, 0, piece, 0));
	}
	MUST(allow_access(address, 4 * MIB));
	return address;
}
