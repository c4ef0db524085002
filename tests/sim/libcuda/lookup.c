// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Functions by name, and errors by number.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "libcuda.h"

/* Each function here has one version, which is cuda.h's default. */
static void *find_function(const char *name, int version)
{
	void *self = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD), *function;
	char second[128];

	snprintf(second, sizeof(second), "%s_v2", name);
	function = dlsym(self, second) ?: dlsym(self, name);
	dlclose(self);
	/* From CUDA 11.4 that name stands for a function with more arguments. */
	if (!strcmp(name, "cuCtxCreate") && version >= 11040)
		return NULL;
	return strncmp(name, "cu", 2) ? NULL : function;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags,
			  CUdriverProcAddressQueryResult *status)
{
	*function = find_function(name, version);
	if (status)
		*status = *function ? CU_GET_PROC_ADDRESS_SUCCESS :
				      CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
	return CUDA_SUCCESS;
}

static const struct error {
	const char *name, *text;
} errors[] = {
#define ERROR(name, text) [name] = { #name, text }
	ERROR(CUDA_SUCCESS, "no error"),
	ERROR(CUDA_ERROR_INVALID_VALUE, "invalid argument"),
	ERROR(CUDA_ERROR_OUT_OF_MEMORY, "out of memory"),
	ERROR(CUDA_ERROR_NOT_INITIALIZED, "initialization error"),
	ERROR(CUDA_ERROR_NO_DEVICE, "no CUDA-capable device is detected"),
	ERROR(CUDA_ERROR_INVALID_DEVICE, "invalid device ordinal"),
	ERROR(CUDA_ERROR_INVALID_CONTEXT, "invalid device context"),
	ERROR(CUDA_ERROR_NOT_FOUND, "named symbol not found"),
	ERROR(CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED,
	      "part or all of the requested memory range is already mapped"),
	ERROR(CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED,
	      "pointer does not correspond to a registered memory region"),
	ERROR(CUDA_ERROR_NOT_SUPPORTED, "operation not supported"),
};

static struct error find_error(CUresult error)
{
	return error < sizeof(errors) / sizeof(*errors) ? errors[error] : (struct error){ 0 };
}

CUresult cuGetErrorName(CUresult error, const char **name)
{
	*name = find_error(error).name;
	return *name ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuGetErrorString(CUresult error, const char **text)
{
	*text = find_error(error).text;
	return *text ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}
