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

static void must(CUresult result, const char *call)
{
	if (result) {
		fprintf(stderr, "%s returned %d\n", call, result);
		exit(1);
	}
}

static inline CUdeviceptr two_pieces(bool rdma_capable)
{
	CUmemLocation device = { .type = CU_MEM_LOCATION_TYPE_DEVICE };
	CUmemAccessDesc access = { device, CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
	CUmemAllocationProp properties = {
		.type = CU_MEM_ALLOCATION_TYPE_PINNED,
		.location = device,
		.allocFlags.gpuDirectRDMACapable = rdma_capable,
	};
	CUmemGenericAllocationHandle piece;
	CUdeviceptr address;

	MUST(cuMemAddressReserve(&address, 4 * MIB, 0, 0, 0));
	for (size_t offset = 0; offset < 4 * MIB; offset += 2 * MIB) {
		MUST(cuMemCreate(&piece, 2 * MIB, &properties, 0));
		MUST(cuMemMap(address + offset, 2 * MIB, 0, piece, 0));
	}
	MUST(cuMemSetAccess(address, 4 * MIB, &access, 1));
	return address;
}
