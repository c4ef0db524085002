// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * The one device.
 */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "libcuda.h"

/* Those of an H100 from number 1 on, with zeros for its PCI address */
static const int attributes[CU_DEVICE_ATTRIBUTE_MAX - 1] = {
	1024, 1024, 1024, 64, 2147483647, 65535, 65535, 49152, 65536, 32,
	2147483647, 65536, 1980000, 512, 1, 132, 0, 0, 1, 0,
	131072, 131072, 65536, 16384, 16384, 16384, 32768, 32768, 2048, 512,
	1, 1, 0, 0, 0, 2619000, 5120, 52428800, 2048, 3,
	1, 32768, 2048, 1, 32768, 32768, 8192, 8192, 32768, 0,
	32, 32768, 32768, 2046, 32768, 131072, 65536, 16384, 16384, 16384,
	32768, 2048, 32768, 32768, 2048, 32768, 32768, 2046, 268435456, 131072,
	65000, 2097120, 32768, 32768, 9, 0, 32768, 1, 1, 1,
	233472, 65536, 1, 0, 0, 0, 2, 0, 1, 1,
	1, 0, 0, 0, 1, 1, 232448, 0, 1, 0,
	0, 1, 1, 0, 0, 32, 1, 32768000, 134217728, 1,
	1024, 1, 1, 1, 1, 1, 1, 100, 9, 1,
	1, 1, 1, 1, 1, 4, 1, 1, 1, 0,
	-1, 0, 0, 0, 0, 0, 0, 0, 590352606, 381685982,
	1, 1, 0,
};

CUresult cuDeviceGetCount(int *count)
{
	*count = 1;
	return need_init();
}

CUresult cuDeviceGet(CUdevice *device, int ordinal)
{
	*device = ordinal;
	return need_device(ordinal);
}

CUresult cuDeviceGetPCIBusId(char *id, int size, CUdevice device)
{
	glob_t found;

	TRY(need_device(device));
	if (glob("/proc/driver/nvidia/gpus/*", 0, NULL, &found))
		return CUDA_ERROR_NO_DEVICE;
	snprintf(id, size, "%s", strrchr(found.gl_pathv[0], '/') + 1);
	globfree(&found);
	return CUDA_SUCCESS;
}

CUresult cuDeviceGetByPCIBusId(CUdevice *device, const char *id)
{
	char own[16];

	TRY(cuDeviceGetPCIBusId(own, sizeof(own), 0));
	return cuDeviceGet(device, strcasecmp(id, own) ? -1 : 0);
}

CUresult cuDeviceGetName(char *name, int size, CUdevice device)
{
	snprintf(name, size, "Simulated GPU");
	return need_device(device);
}

CUresult cuDeviceGetUuid(CUuuid *uuid, CUdevice device)
{
	memset(uuid, 0x5a, sizeof(*uuid));
	return need_device(device);
}

CUresult cuDeviceTotalMem(size_t *bytes, CUdevice device)
{
	*bytes = SIM_GPU_FRAMES * SIM_GPU_PAGE;
	return need_device(device);
}

CUresult cuDeviceGetAttribute(int *value, CUdevice_attribute attribute, CUdevice device)
{
	TRY(need_device(device));
	if (attribute < 1 || attribute >= CU_DEVICE_ATTRIBUTE_MAX)
		return CUDA_ERROR_INVALID_VALUE;
	*value = attribute == CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID ? 4 : attributes[attribute - 1];
	/* What a GB10 is reported to answer. */
	if (getenv("SIM_CUDA_INTEGRATED")) {
		if (attribute == CU_DEVICE_ATTRIBUTE_INTEGRATED)
			*value = 1;
		if (attribute == CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_SUPPORTED ||
		    attribute == CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED)
			*value = 0;
	}
	return CUDA_SUCCESS;
}
