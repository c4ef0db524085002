// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A libnvidia-ml that supports nothing. UCX links it, to ask about NVLink.
 */
#define NVML_ERROR_NOT_SUPPORTED 3
#define UNSUPPORTED(name) int name(void) { return NVML_ERROR_NOT_SUPPORTED; }

UNSUPPORTED(nvmlDeviceGetFieldValues)
UNSUPPORTED(nvmlDeviceGetGpuFabricInfo)
UNSUPPORTED(nvmlDeviceGetHandleByIndex_v2)
UNSUPPORTED(nvmlDeviceGetNvLinkRemotePciInfo_v2)
UNSUPPORTED(nvmlInit_v2)
UNSUPPORTED(nvmlShutdown)

const char *nvmlErrorString(int error)
{
	return "NVML is not simulated";
}
