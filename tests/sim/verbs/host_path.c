// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Single-steps each function's first registration of host memory, on x86-64. It
 * counts the instructions that enter the kernel, that are atomic, as any lock's
 * are, and that lie in the C library or the loader, which have the allocators.
 *
 * It loads libibverbs late and in private, and first calls only the function that
 * its argument names, if any. It takes ibv_get_device_list and all that follows from
 * the handle, as NCCL does, and otherwise binds names as a plug-in would.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <x86intrin.h>

#include "mock.h"

#define TRAP_FLAG 0x100

static const unsigned char *steps[100000];
static volatile unsigned int count;

static void on_step(int signal, siginfo_t *info, void *context)
{
	if (count < sizeof(steps) / sizeof(*steps))
		steps[count++] = info->si_addr;
}

static int is_atomic(const unsigned char *code)
{
	const unsigned char *opcode = code + ((code[0] & 0xf0) == 0x40);

	/* The lock prefix, or an exchange with memory */
	return code[0] == 0xf0 || ((opcode[0] & 0xfe) == 0x86 && opcode[1] < 0xc0);
}

#define FIND(name) __typeof__(name) *name = dlsym(scope, #name)

int main(int argc, char **argv)
{
	struct sigaction action = { .sa_sigaction = on_step, .sa_flags = SA_SIGINFO };
	struct mr_init_attr attributes = { .comp_mask = MASK_ADDR, .addr = MOCK_HOST_MEMORY };
	int registered, system_calls = 0, atomics = 0, in_libc = 0, in_loader = 0, in_preload = 0;
	void *verbs = dlopen("libibverbs-mock.so", RTLD_NOW | RTLD_LOCAL);
	void *scope = strcmp(argv[1], "ibv_get_device_list") ? RTLD_DEFAULT : verbs;
	const char *(*first)(const char *, uint32_t) = dlsym(scope, argv[1]);
	FIND(ibv_reg_mr);
	FIND(ibv_reg_mr_iova);
	FIND(ibv_reg_mr_iova2);
	FIND(ibv_reg_mr_ex);

	printf("first=%s ", first ? first("context", 3) : "none");
	sigaction(SIGTRAP, &action, NULL);
	__writeeflags(__readeflags() | TRAP_FLAG);
	registered = ibv_reg_mr(NULL, MOCK_HOST_MEMORY, 1, 0) &&
		     ibv_reg_mr_iova(NULL, MOCK_HOST_MEMORY, 1, 0, 0) &&
		     ibv_reg_mr_iova2(NULL, MOCK_HOST_MEMORY, 1, 0, 0) &&
		     ibv_reg_mr_ex(NULL, &attributes);
	__writeeflags(__readeflags() & ~TRAP_FLAG);

	for (unsigned int i = 0; i < count; i++) {
		Dl_info place = { "" };

		dladdr(steps[i], &place);
		system_calls += steps[i][0] == 0x0f && steps[i][1] == 0x05;
		atomics += is_atomic(steps[i]);
		in_libc += !!strstr(place.dli_fname, "libc.so");
		in_loader += !!strstr(place.dli_fname, "ld-linux");
		in_preload |= !!strstr(place.dli_fname, "librs_peermem_preload");
	}
	printf("registered=%d preloaded=%d system_calls=%d atomics=%d in_libc=%d in_loader=%d\n",
	       registered, in_preload, system_calls, atomics, in_libc, in_loader);
	return 0;
}
