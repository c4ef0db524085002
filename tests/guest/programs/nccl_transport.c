// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Drives NCCL's InfiniBand transport as NCCL's proxy thread does. If the transport
 * offers GPU pointers, this sends between two buffers of VMM pieces, flushes, and
 * checks every byte.
 */
#include <string.h>

#include "facts.h"

/* What nccl_net.h takes from headers that Debian does not install, or that need the CUDA toolkit */
#define NCCL_H_
typedef int ncclResult_t, ncclDataType_t, ncclRedOp_t, ncclNetDeviceType;
typedef void *ncclDebugLogger_t;
typedef struct unused ncclNetDeviceHandle_v7_t, ncclNetDeviceHandle_v8_t;
#include <nccl_net.h>

#define SIZE (4 * MIB)
/* The message is unaligned, and crosses the join. */
#define OFFSET (2 * MIB - 150001)
#define LENGTH 300007

extern ncclNet_t ncclNetIb;

static void *sender, *receiver;

static void connect_both_ends(void)
{
	char handle[NCCL_NET_HANDLE_MAXSIZE];
	void *listener;

	MUST(ncclNetIb.listen(0, handle, &listener));
	while (!sender || !receiver) {
		if (!sender)
			MUST(ncclNetIb.connect(0, handle, &sender, NULL));
		if (!receiver)
			MUST(ncclNetIb.accept(listener, &receiver, NULL));
	}
	MUST(ncclNetIb.closeListen(listener));
}

/* Returns the size that the request reports. */
static int finish(void *request)
{
	int done = 0, size = 0;

	while (!done)
		MUST(ncclNetIb.test(request, &done, &size));
	return size;
}

static CUdeviceptr filled_with_noise(unsigned char *copy)
{
	CUdeviceptr gpu = two_pieces(true);

	for (size_t i = 0; i < SIZE; i++)
		copy[i] = random();
	MUST(cuMemcpyHtoD(gpu, copy, SIZE));
	return gpu;
}

static void transfer(CUdeviceptr from, CUdeviceptr to)
{
	void *source, *target, *sending = NULL, *receiving, *flushing = NULL;
	void *place = (void *)(to + OFFSET);
	int size = LENGTH, tag = 1;

	MUST(ncclNetIb.regMr(sender, (void *)from, SIZE, NCCL_PTR_CUDA, &source));
	MUST(ncclNetIb.regMr(receiver, (void *)to, SIZE, NCCL_PTR_CUDA, &target));
	MUST(ncclNetIb.irecv(receiver, 1, &place, &size, &tag, &target, &receiving));
	while (!sending)
		MUST(ncclNetIb.isend(sender, (void *)(from + OFFSET), size, tag, source, &sending));
	finish(sending);
	printf("received %d bytes\n", finish(receiving));

	MUST(ncclNetIb.iflush(receiver, 1, &place, &size, &target, &flushing));
	if (flushing) {
		finish(flushing);
		printf("flushed\n");
	}
	MUST(ncclNetIb.deregMr(sender, source));
	MUST(ncclNetIb.deregMr(receiver, target));
}

int main(void)
{
	static unsigned char sent[SIZE], expected[SIZE], found[SIZE];
	ncclNetProperties_t properties;
	CUdeviceptr from, to;
	CUcontext context;

	MUST(cuInit(0));
	MUST(cuCtxCreate(&context, 0, 0));
	MUST(ncclNetIb.init(NULL));
	MUST(ncclNetIb.getProperties(0, &properties));
	if (!(properties.ptrSupport & NCCL_PTR_CUDA)) {
		printf("%s takes no GPU pointers\n", properties.name);
		return 0;
	}
	printf("%s takes GPU pointers\n", properties.name);

	connect_both_ends();
	from = filled_with_noise(sent);
	to = filled_with_noise(expected);
	transfer(from, to);
	MUST(ncclNetIb.closeSend(sender));
	MUST(ncclNetIb.closeRecv(receiver));

	memcpy(expected + OFFSET, sent + OFFSET, LENGTH);
	MUST(cuMemcpyDtoH(found, to, SIZE));
	printf("the bytes are %s\n", memcmp(found, expected, SIZE) ? "wrong" : "right");
	return 0;
}
