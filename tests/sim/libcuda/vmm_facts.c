// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Prints what libcuda says through the life of VMM memory, and in a forked child.
 * vmm_facts.txt is its output on an H200 with open driver 580.178.04, which the
 * simulation must reproduce.
 *
 * The module shares a pin only because cuMemMap takes no offset and no part of a
 * handle. This program fails on a GPU where either is allowed.
 */
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "facts.h"

static CUmemGenericAllocationHandle create(size_t size)
{
	CUmemAllocationProp properties = device_memory(true);
	CUmemGenericAllocationHandle handle;

	MUST(cuMemCreate(&handle, size, &properties, 0));
	return handle;
}

static unsigned long long describe(const char *what, CUdeviceptr address, CUdeviceptr base)
{
	CUpointer_attribute names[] = {
		CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_GPU_DIRECT_RDMA_CAPABLE,
		CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
		CU_POINTER_ATTRIBUTE_MAPPING_SIZE, CU_POINTER_ATTRIBUTE_BUFFER_ID,
	};
	unsigned long long id = 0, range = 0, start = 0, size = 0;
	unsigned int type = 0, rdma = 0;
	void *places[] = { &type, &rdma, &range, &start, &size, &id };

	MUST(cuPointerGetAttributes(sizeof(names) / sizeof(*names), names, places, address));
	printf("%s: type=%u rdma=%u range=%llu mapping=%lld+%llu has_id=%d\n", what, type, rdma,
	       range, start ? (long long)(start - base) : -1, size, !!id);
	return id;
}

static CUresult export(CUdeviceptr address, size_t size)
{
	int fd;
	CUresult result = cuMemGetHandleForAddressRange(&fd, address, size,
							CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD, 0);

	if (!result)
		close(fd);
	return result;
}

static bool holds(CUdeviceptr address, const char *text)
{
	char found[16] = "";

	MUST(cuMemcpyDtoH(found, address, strlen(text)));
	return !strcmp(found, text);
}

static void sizes(void)
{
	CUmemAllocationProp properties = device_memory(true);
	CUmemGenericAllocationHandle handle;
	CUdeviceptr address;
	size_t least, best;

	MUST(cuMemGetAllocationGranularity(&least, &properties, CU_MEM_ALLOC_GRANULARITY_MINIMUM));
	MUST(cuMemGetAllocationGranularity(&best, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED));
	printf("granularity: %zu, recommended %zu\n", least, best);
	SHOW(cuMemCreate(&handle, MIB, &properties, 0));
	SHOW(cuMemCreate(&handle, 0, &properties, 0));
	SHOW(cuMemAddressReserve(&address, MIB, 0, 0, 0));
	SHOW(cuMemAddressReserve(&address, 0, 0, 0, 0));
}

static void only_whole_handles_are_mapped(CUdeviceptr base, CUmemGenericAllocationHandle four)
{
	CUresult offset = cuMemMap(base, 2 * MIB, 2 * MIB, four, 0);
	CUresult part = cuMemMap(base, 2 * MIB, 0, four, 0);

	printf("cuMemMap: with an offset %d, of a part %d\n", offset, part);
	if (!offset || !part) {
		fprintf(stderr, "this driver maps a part of a handle, so shared pins are unsound\n");
		exit(1);
	}
	SHOW(cuMemMap(base, 6 * MIB, 0, four, 0));
	SHOW(cuMemMap(base + MIB, 4 * MIB, 0, four, 0));
}

static void life_of_pieces(CUdeviceptr base)
{
	CUmemGenericAllocationHandle four = create(4 * MIB), two = create(2 * MIB), found;
	CUmemAllocationProp properties;
	unsigned long long first_id;
	CUdeviceptr start;
	size_t size;

	describe("reserved", base, base);
	only_whole_handles_are_mapped(base, four);
	SHOW(cuMemMap(base, 4 * MIB, 0, four, 0));
	SHOW(cuMemMap(base + 2 * MIB, 2 * MIB, 0, two, 0));
	SHOW(cuMemMap(base + 4 * MIB, 2 * MIB, 0, two, 0));
	SHOW(allow_access(base, 8 * MIB));
	SHOW(allow_access(base, 6 * MIB));
	first_id = describe("first piece", base + 3 * MIB, base);
	SHOW(describe("second piece", base + 5 * MIB, base) == first_id);
	describe("after the pieces", base + 6 * MIB, base);
	SHOW(cuMemGetAddressRange(&start, &size, base + 5 * MIB));
	SHOW(start == base + 4 * MIB && size == 2 * MIB);
	SHOW(cuMemGetAddressRange(&start, &size, base + 6 * MIB));
	SHOW(cuMemcpyHtoD(base + 4 * MIB - 2, "join", 4));
	SHOW(cuMemcpyHtoD(base + 6 * MIB - 2, "hole", 4));

	SHOW(cuMemRetainAllocationHandle(&found, (void *)(base + MIB)));
	SHOW(found == four);
	SHOW(cuMemGetAllocationPropertiesFromHandle(&properties, found));
	SHOW(properties.allocFlags.gpuDirectRDMACapable);
	SHOW(cuMemRelease(found));
	SHOW(cuMemRetainAllocationHandle(&found, (void *)(base + 6 * MIB)));

	SHOW(cuMemMap(base + 8 * MIB, 2 * MIB, 0, two, 0));
	SHOW(allow_access(base + 8 * MIB, 2 * MIB));
	describe("second mapping", base + 8 * MIB, base);
	SHOW(holds(base + 8 * MIB, "in"));
	SHOW(export(base, 6 * MIB));
	SHOW(export(base, 10 * MIB));
	SHOW(export(base + 8 * MIB, 2 * MIB));

	SHOW(cuMemUnmap(base, 2 * MIB));
	SHOW(cuMemUnmap(base + 2 * MIB, 2 * MIB));
	SHOW(cuMemUnmap(base + 12 * MIB, 2 * MIB));
	SHOW(cuMemFree(base + 12 * MIB));
	SHOW(cuMemAddressFree(base, 16 * MIB));
	SHOW(cuMemUnmap(base, 4 * MIB));
	describe("unmapped", base, base);
	SHOW(cuMemMap(base, 4 * MIB, 0, four, 0));
	SHOW(allow_access(base, 4 * MIB));
	SHOW(describe("mapped again", base, base) == first_id);

	SHOW(cuMemRelease(four));
	SHOW(cuMemRelease(two));
	SHOW(holds(base + 4 * MIB - 2, "join"));
	SHOW(cuMemUnmap(base, 6 * MIB));
	SHOW(holds(base + 8 * MIB, "in"));
	SHOW(cuMemUnmap(base + 8 * MIB, 2 * MIB));
}

static void addresses_come_back(CUdeviceptr base)
{
	CUdeviceptr first, again;

	SHOW(cuMemAddressFree(base, 2 * MIB));
	SHOW(cuMemAddressFree(base, 16 * MIB));
	SHOW(cuMemAddressFree(base, 16 * MIB));
	describe("freed", base, base);
	MUST(cuMemAddressReserve(&again, 16 * MIB, 0, 0, 0));
	printf("the next reservation has its address: %d\n", again == base);

	MUST(cuMemAlloc(&first, 64 * MIB));
	MUST(cuMemFree(first));
	MUST(cuMemAlloc(&again, 64 * MIB));
	printf("cuMemAlloc has the freed address: %d\n", again == first);
}

static void in_a_child(void)
{
	CUdeviceptr gpu, more;
	CUcontext context;
	unsigned int type;
	int count, status;
	char byte;

	MUST(cuMemAlloc(&gpu, 2 * MIB));
	fflush(stdout);
	if (!fork()) {
		CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
		void *place = &type;

		SHOW(cuPointerGetAttributes(1, &name, &place, gpu));
		SHOW(cuCtxGetCurrent(&context));
		SHOW(cuDeviceGetCount(&count));
		SHOW(cuMemAlloc(&more, MIB));
		SHOW(cuMemcpyDtoH(&byte, gpu, 1));
		SHOW(export(gpu, 2 * MIB));
		SHOW(cuMemFree(gpu));
		SHOW(cuInit(0));
		exit(0);
	}
	wait(&status);
	printf("the child's status: %d\n", status);
	SHOW(cuMemcpyDtoH(&byte, gpu, 1));
}

int main(void)
{
	CUcontext context;
	CUdeviceptr base;

	MUST(cuInit(0));
	MUST(cuDevicePrimaryCtxRetain(&context, 0));
	MUST(cuCtxSetCurrent(context));
	sizes();
	MUST(cuMemAddressReserve(&base, 16 * MIB, 0, 0, 0));
	life_of_pieces(base);
	addresses_come_back(base);
	in_a_child();
	return 0;
}
