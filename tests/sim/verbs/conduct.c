// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * What a failed registration must leave alone. argv[1] names a case, and argv[2] is
 * a libcuda to load first, if any. A case that holds prints "ok".
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mock.h"
#include "sim.h"

#define FORKS 300

/* The kernel refuses the pointer, and the library the memory windows. */
static int fails(void)
{
	return !ibv_reg_mr(NULL, (void *)MOCK_GPU_MEMORY, 1, IB_UVERBS_ACCESS_MW_BIND) &&
	       errno == ENOMEM;
}

static int dlerror_survives(void)
{
	const char *error;

	dlopen("/no/such/library", RTLD_NOW);
	if (!fails())
		return 0;
	ibv_reg_mr(NULL, (void *)MOCK_GPU_MEMORY, 1, 0);
	error = dlerror();
	return error && strstr(error, "/no/such/library");
}

static void *fail_when_cancelled(void *result)
{
	pthread_cancel(pthread_self());
	*(int *)result = fails();
	return NULL;
}

static int cancellation_waits(void)
{
	pthread_t thread;
	int result = 0;

	pthread_create(&thread, NULL, fail_when_cancelled, &result);
	pthread_join(thread, NULL);
	return result;
}

static void *fail_for_ever(void *unused)
{
	while (fails())
		;
	abort();
}

/* The child also needs the loader's locks for itself. */
static int children_do_not_hang(void)
{
	pthread_t thread;
	int status = 0;

	for (int i = 0; i < 2; i++)
		pthread_create(&thread, NULL, fail_for_ever, NULL);
	for (int i = 0; i < FORKS && !status; i++) {
		if (!fork()) {
			alarm(SIM_PATIENCE_SECONDS);
			_exit(!fails() || !dlopen("libm.so.6", RTLD_NOW));
		}
		wait(&status);
	}
	return !status;
}

static int refusal, commands;

/* With EPERM, it also makes the address of the response a bad one. */
int mock_check(struct ib_uverbs_ioctl_hdr *command)
{
	if (!refusal)
		return 0;
	commands++;
	if (refusal == EPERM && mock_attribute(command, UVERBS_ATTR_CORE_OUT))
		mock_attribute(command, UVERBS_ATTR_CORE_OUT)->data = 8;
	return refusal;
}

/* After this errno, libibverbs itself sends an older command. */
static int a_missing_method_is_left(void)
{
	refusal = EPROTONOSUPPORT;
	return !mock_reg_mr_ex((void *)MOCK_GPU_MEMORY, 1, 0, 0) && errno == refusal &&
	       commands == 1;
}

static int a_bad_response_is_left(void)
{
	refusal = EPERM;
	return !ibv_reg_mr(NULL, (void *)MOCK_GPU_MEMORY, 1, 0) && errno == refusal &&
	       commands == 1;
}

int main(int argc, char **argv)
{
	int holds;

	if (argc > 2 && !dlopen(argv[2], RTLD_NOW | RTLD_LOCAL))
		return 1;
	holds = !strcmp(argv[1], "dlerror") ? dlerror_survives() :
		!strcmp(argv[1], "method") ? a_missing_method_is_left() :
		!strcmp(argv[1], "response") ? a_bad_response_is_left() :
		!strcmp(argv[1], "cancel") ? cancellation_waits() : children_do_not_hang();
	printf(" %s cuda_loaded=%d\n", holds ? "ok" : "failed",
	       !!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
	return 0;
}
