// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Prints the answers to the calls that cuda-python, UCX and NCCL add to those of facts.c.
 * application_facts.txt is its output on an H100 with open driver 580.178.04 and
 * libcudart 12.9, which the simulation must reproduce. The answers to the calls
 * cuCtxGetFlags, cuCtxGetId and those of NCCL are an H200's.
 */
#include <string.h>

#include "cudart.h"
#include "facts.h"

#define CHECK(condition) printf("%s: %s\n", #condition, (condition) ? "yes" : "no")

static void look_up(const char *name, int version, void *expected)
{
	CUdriverProcAddressQueryResult status = -1;
	void *function = NULL;
	CUresult result = cuGetProcAddress(name, &function, version, 0, &status);

	printf("%s at %d: result=%d status=%d as_expected=%d\n", name, version, result,
	       result ? -1 : (int)status, function == expected);
}

static void describe_errors(void)
{
	static const int errors[] = { 0, 1, 2, 3, 100, 101, 201, 500, 712, 713, 801, 12345 };

	for (size_t i = 0; i < sizeof(errors) / sizeof(*errors); i++) {
		const char *name, *text;
		CUresult result = cuGetErrorName(errors[i], &name);

		printf("error %d: %d %d", errors[i], result, cuGetErrorString(errors[i], &text));
		printf(" %s, %s\n", name ?: "none", text ?: "none");
	}
}

static void describe_device(void)
{
	size_t bytes;
	CUuuid uuid;
	int value;

	printf("attributes:");
	for (int attribute = 1; attribute < CU_DEVICE_ATTRIBUTE_MAX; attribute++) {
		MUST(cuDeviceGetAttribute(&value, attribute, 0));
		if (attribute == CU_DEVICE_ATTRIBUTE_PCI_BUS_ID ||
		    attribute == CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID ||
		    attribute == CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)
			value = 0;
		printf("%s%d", attribute % 10 == 1 ? "\n  " : " ", value);
	}
	printf("\n");
	SHOW(cuDeviceGetAttribute(&value, 0, 0));
	SHOW(cuDeviceGetAttribute(&value, 9999, 0));
	SHOW(cuDeviceGetUuid(&uuid, 0));
	SHOW(cuDeviceGetUuid(&uuid, 99));
	SHOW(cuDeviceTotalMem(&bytes, 0));
	SHOW(cuDeviceTotalMem(&bytes, 99));
}

static void describe_pointers(CUdeviceptr gpu)
{
	CUdeviceptr start, host = (CUdeviceptr)aligned_alloc(4 * KIB, 8 * KIB);
	CUmemGenericAllocationHandle handle;
	unsigned int type;
	size_t size;

	SHOW(cuMemGetAddressRange(&start, &size, gpu + 5));
	CHECK(start == gpu && size == 3 * MIB);
	SHOW(cuMemGetAddressRange(NULL, NULL, gpu));
	SHOW(cuMemGetAddressRange(&start, &size, host));
	SHOW(cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, gpu + MIB));
	CHECK(start == gpu);
	SHOW(cuMemRetainAllocationHandle(&handle, (void *)gpu));
	SHOW(cuMemRetainAllocationHandle(&handle, (void *)host));

	SHOW(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, host));
	SHOW(cuMemHostRegister((void *)host, 8 * KIB, CU_MEMHOSTREGISTER_PORTABLE));
	SHOW(cuMemHostRegister((void *)host, 4 * KIB, CU_MEMHOSTREGISTER_PORTABLE));
	SHOW(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, host));
	CHECK(type == CU_MEMORYTYPE_HOST);
	SHOW(cuMemHostUnregister((void *)host));
	SHOW(cuMemHostUnregister((void *)host));
}

static void copy(CUdeviceptr gpu)
{
	char text[8] = "";
	CUstream stream;
	CUevent event;

	SHOW(cuMemsetD8(gpu, '.', 64));
	SHOW(cuMemcpyHtoD(gpu + 1, "abc", 3));
	SHOW(cuMemcpyDtoH(text, gpu, 5));
	CHECK(!strcmp(text, ".abc."));
	SHOW(cuMemcpyDtoH(text, gpu + 3 * MIB - 1, 2));
	SHOW(cuMemsetD8(gpu + 3 * MIB - 1, 0, 2));

	SHOW(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
	SHOW(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
	SHOW(cuMemcpyDtoDAsync(gpu + 8, gpu + 2, 2, stream));
	SHOW(cuMemcpyAsync((CUdeviceptr)text, gpu + 7, 5, stream));
	SHOW(cuEventRecord(event, stream));
	SHOW(cuStreamSynchronize(stream));
	SHOW(cuEventQuery(event));
	CHECK(!strcmp(text, ".bc.."));
	SHOW(cuEventDestroy(event));
	SHOW(cuStreamDestroy(stream));
}

static void use_the_runtime(void)
{
	CUcontext current, primary;
	void *gpu, *managed;
	char text[4] = "", id[16];
	int count;

	SHOW(cudaGetDeviceCount(&count));
	SHOW(cudaSetDevice(99));
	SHOW(cudaSetDevice(0));
	SHOW(cudaGetDevice(&count));
	CHECK(count == 0);
	SHOW(cudaDeviceGetAttribute(&count, CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED, 0));
	CHECK(count == 1);
	SHOW(cudaDeviceGetPCIBusId(id, sizeof(id), 0));
	SHOW(cudaDeviceGetPCIBusId(id, sizeof(id), 99));
	SHOW(cudaFree(NULL));
	MUST(cuCtxGetCurrent(&current));
	MUST(cuDevicePrimaryCtxRetain(&primary, 0));
	CHECK(current == primary);
	SHOW(cudaMalloc(&gpu, MIB));
	SHOW(cudaMallocManaged(&managed, MIB, CU_MEM_ATTACH_GLOBAL));
	SHOW(cudaMemset(gpu, 'x', MIB));
	SHOW(cudaMemcpy(text, gpu, 3, CUDA_MEMCPY_DEFAULT));
	SHOW(cudaDeviceSynchronize());
	CHECK(!strcmp(text, "xxx"));
	SHOW(cudaFree(managed));
	SHOW(cudaFree(gpu));
	SHOW(cudaFree(gpu));
	printf("runtime error 2: %s\n", cudaGetErrorString(2));
}

int main(void)
{
	unsigned long long id, again;
	unsigned int version, flags;
	CUcontext context;
	CUdeviceptr gpu;
	CUdevice device;

	look_up("cuInit", 2000, cuInit);
	look_up("cuMemAlloc", 3020, cuMemAlloc);
	look_up("cuCtxCreate", 3020, cuCtxCreate);
	look_up("cuMemGetHandleForAddressRange", 12000, cuMemGetHandleForAddressRange);
	look_up("cuNothing", 12000, NULL);
	look_up("malloc", 12000, NULL);
	describe_errors();

	MUST(cuInit(0));
	describe_device();
	SHOW(cuCtxGetDevice(&device));
	SHOW(cuCtxGetFlags(&flags));
	SHOW(cuCtxGetId(NULL, &id));
	SHOW(cuMemGetAddressRange(NULL, NULL, 0));
	MUST(cuCtxCreate(&context, CU_CTX_MAP_HOST, 0));
	SHOW(cuCtxGetDevice(&device));
	SHOW(cuCtxGetApiVersion(context, &version));
	SHOW(cuCtxGetFlags(&flags));
	printf("device=%d version=%u flags=%#x\n", device, version, flags);
	SHOW(cuCtxGetId(NULL, &id));
	SHOW(cuCtxGetId(context, &again));
	CHECK(id == again && id != 0);
	SHOW(cuCtxPushCurrent(context));
	SHOW(cuCtxPopCurrent(NULL));

	MUST(cuMemAlloc(&gpu, 3 * MIB));
	describe_pointers(gpu);
	copy(gpu);
	MUST(cuCtxDestroy(context));
	use_the_runtime();
	return 0;
}
