// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Prints what the preload library makes of each kind of memory, over a mock of
 * the verbs. preload_facts.txt is its output, with RS_PEERMEM_ROUTE=cuda, on an
 * H100 with open driver 580.178.04. The simulation must reproduce it.
 */
#include <dirent.h>
#include <errno.h>

#include "facts.h"
#include "verbs/mock.h"

#define ACCESS 7
#define IOVA 0x5000000000UL

static int open_files(void)
{
	DIR *dir = opendir("/proc/self/fd");
	int count = 0;

	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

static CUcontext current_context(void)
{
	CUcontext context = NULL;

	cuCtxGetCurrent(&context);
	return context;
}

/* The call sees address, length and iova by the names at, bytes and io. */
#define SHOW_MR(what, address, length_, iova_, call) do {				\
	void *at = (void *)(address);							\
	size_t bytes = (length_);							\
	uint64_t io = (iova_) ?: (uint64_t)at;						\
	CUcontext context = current_context();						\
	int files = open_files();							\
	struct mr *mr;									\
											\
	printf("%s:", what);								\
	mr = (call);									\
	if (mr)										\
		printf(" as_asked=%d", mock_region_is(mr, bytes, io));			\
	else										\
		printf(" errno=%d", errno);						\
	printf(" new_files=%d same_context=%d\n", open_files() - files,			\
	       current_context() == context);						\
} while (0)

static void plain(const char *what, CUdeviceptr address, size_t length)
{
	SHOW_MR(what, address, length, 0, ibv_reg_mr(NULL, at, bytes, ACCESS));
}

static void with_iova(const char *what, CUdeviceptr address, uint64_t iova, unsigned int access)
{
	SHOW_MR(what, address, MIB, iova, ibv_reg_mr_iova2(NULL, at, bytes, io, access));
}

static void kinds_of_memory(CUdeviceptr large, CUdeviceptr vmm)
{
	CUdeviceptr small, neighbour, managed;
	void *pinned;

	MUST(cuMemAllocHost(&pinned, MIB));
	MUST(cuMemAlloc(&small, 1000));
	MUST(cuMemAlloc(&neighbour, 1000));
	MUST(cuMemAllocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
	plain("malloc", (CUdeviceptr)malloc(MIB), MIB);
	plain("cuMemAllocHost", (CUdeviceptr)pinned, MIB);
	plain("managed", managed, MIB);
	plain("small", neighbour, 1000);
	plain("whole", large, 64 * MIB);
	plain("in the middle", large + MIB + 4097, 3 * MIB);
	plain("far past the end", large + 63 * MIB, 1024 * MIB);
	plain("no bytes", large, 0);
	plain("overflow", large, -MIB);
	plain("over two VMM pieces", vmm + MIB + 5, 2 * MIB);
	plain("VMM not for RDMA", two_pieces(false), 4 * MIB);
}

static void ranges_that_must_be_widened(void)
{
	CUdeviceptr small, large;

	MUST(cuMemAlloc(&small, 1000));
	MUST(cuMemAlloc(&large, 512 * KIB));
	MUST(cuMemFree(small));
	plain("after a freed neighbour", large, 100);

	MUST(cuMemAllocAsync(&small, 1000, NULL));
	MUST(cuMemAllocAsync(&large, 40 * MIB, NULL));
	MUST(cuCtxSynchronize());
	plain("pool, at the start of a mapping", small, 1000);
	plain("pool, in the middle", large + MIB, MIB);
	plain("pool, past the allocation", large + 39 * MIB, 2 * MIB);
	MUST(cuMemFreeAsync(small, NULL));
	MUST(cuCtxSynchronize());
	plain("pool, after a freed neighbour", large + MIB, MIB);
}

static void ways_to_ask(CUdeviceptr address)
{
	with_iova("ibv_reg_mr_iova2", address, IOVA + 5, ACCESS);
	with_iova("iova at another offset", address, IOVA, ACCESS);
	with_iova("optional access", address, 0, ACCESS | 1 << 20 | 1 << 25);
	with_iova("memory windows", address, 0, ACCESS | 16);
	with_iova("on demand", address, 0, ACCESS | 64);
}

static void without_a_current_context(CUdeviceptr large, CUdeviceptr vmm)
{
	unsigned int flags;
	int active;

	MUST(cuCtxSetCurrent(NULL));
	plain("no current context", large, MIB);
	plain("no current context, VMM", vmm, 4 * MIB);
	MUST(cuDevicePrimaryCtxGetState(0, &flags, &active));
	printf("primary context active: %d\n", active);
}

int main(void)
{
	CUdeviceptr large, vmm;
	CUcontext context;
	int count;

	plain("before cuInit", MIB, MIB);
	printf("still uninitialised: %d\n", cuDeviceGetCount(&count) == CUDA_ERROR_NOT_INITIALIZED);
	MUST(cuInit(0));

	MUST(cuCtxCreate(&context, 0, 0));
	MUST(cuMemAlloc(&large, 64 * MIB));
	vmm = two_pieces(true);
	ranges_that_must_be_widened();
	kinds_of_memory(large, vmm);
	ways_to_ask(large + 5);
	without_a_current_context(large, vmm);
	MUST(cuCtxDestroy(context));

	MUST(cuDevicePrimaryCtxRetain(&context, 0));
	MUST(cuCtxSetCurrent(context));
	MUST(cuMemAlloc(&large, 64 * MIB));
	without_a_current_context(large, two_pieces(true));
	return 0;
}
