// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Single-steps each function's first registration of host memory, on x86-64. It
 * counts the instructions that enter the kernel, that are atomic, as any lock's
 * are, and that lie in the C library, where the allocator is.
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

int main(void)
{
	struct sigaction action = { .sa_sigaction = on_step, .sa_flags = SA_SIGINFO };
	struct mr_init_attr attributes = { .comp_mask = MASK_ADDR, .addr = MOCK_HOST_MEMORY };
	int registered, system_calls = 0, atomics = 0, in_libc = 0, in_preload = 0;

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
		in_preload |= !!strstr(place.dli_fname, "librs_peermem_preload");
	}
	printf("registered=%d preloaded=%d system_calls=%d atomics=%d in_libc=%d\n", registered,
	       in_preload, system_calls, atomics, in_libc);
	return 0;
}
