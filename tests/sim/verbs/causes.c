// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Prints the preload library's log for the failures that soft-RoCE and the simulated
 * GPU cannot produce. causes.txt is what it must say.
 */
#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "mock.h"

#define ACCESS (IB_UVERBS_ACCESS_LOCAL_WRITE | IB_UVERBS_ACCESS_REMOTE_WRITE)
#define ENOTSUPP 524
#define MIB (1UL << 20)

/* What the NIC answers for a plain export, and for one with the PCIe mapping */
static int import_errors[2];

int mock_check(struct ib_uverbs_ioctl_hdr *command)
{
	char path[32], name[64] = "";

	if (command->method_id != UVERBS_METHOD_REG_DMABUF_MR)
		return 0;
	snprintf(path, sizeof(path), "/proc/self/fd/%d",
		 (int)mock_attribute(command, UVERBS_ATTR_REG_DMABUF_MR_FD)->data);
	if (readlink(path, name, sizeof(name) - 1) < 0)
		return EBADF;
	return import_errors[!!strstr(name, "pcie")];
}

static void try(const char *gpu, size_t length, int access, int plain_error, int pcie_error)
{
	struct mr *mr;

	setenv("TINY_CUDA", gpu, 1);
	import_errors[0] = plain_error;
	import_errors[1] = pcie_error;
	mr = ibv_reg_mr(NULL, (void *)MOCK_GPU_MEMORY, length, access);
	printf("%s: errno=%d\n", gpu, mr ? 0 : errno);
}

/* argv[1] is a libcuda. */
int main(int argc, char **argv)
{
	if (!dlopen(argv[1], RTLD_NOW) || dup2(1, 2) < 0)
		return 1;
	setvbuf(stdout, NULL, _IONBF, 0);
	setenv("RS_PEERMEM_LOG", "1", 1);

	try("plain", 512 * MIB, ACCESS, EINVAL, 0);
	try("plain", MIB, ACCESS | IB_UVERBS_ACCESS_REMOTE_ATOMIC, EINVAL, 0);
	try("plain", MIB, ACCESS, EIO, 0);
	try("plain", MIB, ACCESS, ENOTSUPP, 0);
	try("integrated", MIB, ACCESS, 0, 0);
	try("ipc", MIB, ACCESS, 0, 0);
	try("coherent", MIB, ACCESS, ENOTSUPP, 0);
	try("coherent", MIB, ACCESS, EIO, EINVAL);
	return 0;
}
