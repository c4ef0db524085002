// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * UCX binds these at load, for CUDA IPC, memory pools and fabric memory. The
 * simulation has none of those, so here it does not answer as a real libcuda does.
 */
#define CUDA_ERROR_NOT_SUPPORTED 801
#define UNSUPPORTED(name) int name(void) { return CUDA_ERROR_NOT_SUPPORTED; }

UNSUPPORTED(cuIpcCloseMemHandle)
UNSUPPORTED(cuIpcGetMemHandle)
UNSUPPORTED(cuIpcOpenMemHandle_v2)
UNSUPPORTED(cuMemExportToShareableHandle)
UNSUPPORTED(cuMemImportFromShareableHandle)
UNSUPPORTED(cuMemPoolDestroy)
UNSUPPORTED(cuMemPoolExportPointer)
UNSUPPORTED(cuMemPoolExportToShareableHandle)
UNSUPPORTED(cuMemPoolImportFromShareableHandle)
UNSUPPORTED(cuMemPoolImportPointer)
UNSUPPORTED(cuMemPoolSetAccess)
UNSUPPORTED(cuMemRangeGetAttribute)
UNSUPPORTED(cuStreamAddCallback)
