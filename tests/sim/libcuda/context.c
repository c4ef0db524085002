// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The one context.
 */
#include <fcntl.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include "libcuda.h"

struct CUctx_st {
	bool exists;
	unsigned int flags;
	_Atomic int primary_references;
};

static int gpu = -1;
/* The child of a process that has initialised CUDA can never use it. */
static bool is_forked;
static struct CUctx_st context;
static _Thread_local CUcontext current, below[8];
static _Thread_local size_t depth;

CUcontext the_context(void)
{
	return &context;
}

CUresult need_init(void)
{
	return gpu < 0 || is_forked ? CUDA_ERROR_NOT_INITIALIZED : CUDA_SUCCESS;
}

CUresult need_context(void)
{
	TRY(need_init());
	return current && current->exists ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult need_device(CUdevice device)
{
	TRY(need_init());
	return device ? CUDA_ERROR_INVALID_DEVICE : CUDA_SUCCESS;
}

int gpu_ioctl(enum sim_gpu_ioctl command, CUdeviceptr address, size_t size, const void *host)
{
	struct sim_gpu_range range = { address, size, (__u64)host };

	return ioctl(gpu, command, &range);
}

bool map_for_the_cpu(CUdeviceptr address, size_t size)
{
	return mmap((void *)address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, gpu, 0) !=
	       MAP_FAILED;
}

static void in_child(void)
{
	is_forked = true;
	reset_buffers_lock();
}

CUresult cuInit(unsigned int flags)
{
	if (flags)
		return CUDA_ERROR_INVALID_VALUE;
	if (gpu >= 0)
		return need_init();
	gpu = open("/dev/sim_gpu", O_RDWR | O_CLOEXEC);
	if (gpu < 0)
		return CUDA_ERROR_NO_DEVICE;
	pthread_atfork(NULL, NULL, in_child);
	return CUDA_SUCCESS;
}

CUresult cuCtxSynchronize(void)
{
	return need_context();
}

CUresult cuCtxCreate(CUcontext *created, unsigned int flags, CUdevice device)
{
	TRY(need_device(device));
	if (context.exists)
		return CUDA_ERROR_NOT_SUPPORTED;
	context.exists = true;
	context.flags = flags;
	current = &context;
	*created = current;
	return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext wanted)
{
	current = wanted;
	return need_init();
}

CUresult cuCtxGetCurrent(CUcontext *found)
{
	*found = current;
	return need_init();
}

CUresult cuCtxGetDevice(CUdevice *device)
{
	*device = 0;
	return need_context();
}

CUresult cuCtxGetFlags(unsigned int *flags)
{
	*flags = context.flags;
	return need_context();
}

CUresult cuCtxGetId(CUcontext asked, unsigned long long *id)
{
	*id = 1;
	return asked ? need_init() : need_context();
}

CUresult cuCtxGetApiVersion(CUcontext asked, unsigned int *version)
{
	*version = 3020;
	return context.exists ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPushCurrent(CUcontext wanted)
{
	if (!wanted || depth == sizeof(below) / sizeof(*below))
		return CUDA_ERROR_INVALID_VALUE;
	below[depth++] = current;
	return cuCtxSetCurrent(wanted);
}

CUresult cuCtxPopCurrent(CUcontext *popped)
{
	TRY(need_context());
	if (popped)
		*popped = current;
	return cuCtxSetCurrent(depth ? below[--depth] : NULL);
}

/* The one context is either the primary one or not, whichever is asked for first. */
CUresult cuDevicePrimaryCtxRetain(CUcontext *retained, CUdevice device)
{
	TRY(need_device(device));
	if (context.exists && !context.primary_references)
		return CUDA_ERROR_NOT_SUPPORTED;
	context.primary_references++;
	context.exists = true;
	*retained = &context;
	return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device)
{
	TRY(need_device(device));
	if (!context.primary_references)
		return CUDA_ERROR_INVALID_CONTEXT;
	return --context.primary_references ? CUDA_SUCCESS : cuCtxDestroy(&context);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned int *flags, int *active)
{
	*flags = 0;
	*active = context.primary_references > 0;
	return need_device(device);
}

CUresult cuCtxDestroy(CUcontext doomed)
{
	if (doomed != &context || !context.exists)
		return CUDA_ERROR_INVALID_CONTEXT;
	free_all_buffers();
	context.exists = false;
	return CUDA_SUCCESS;
}
