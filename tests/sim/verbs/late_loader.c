// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Loads its own copy of libibverbs, late and in private, as a Python wheel does.
 * It registers from a thread that has been cancelled, and does not use CUDA.
 */
#include <dlfcn.h>
#include <errno.h>
#include <pthread.h>
#include <stdio.h>

#include "mock.h"

static int found_errno;

static void *register_and_go(void *function)
{
	pthread_cancel(pthread_self());
	((__typeof__(ibv_reg_mr) *)function)(NULL, &found_errno, 4, 0);
	found_errno = errno;
	return NULL;
}

int main(void)
{
	void *verbs = dlopen("libibverbs-mock.so", RTLD_NOW | RTLD_LOCAL);
	pthread_t thread;

	pthread_create(&thread, NULL, register_and_go, dlsym(verbs, "ibv_reg_mr"));
	pthread_join(thread, NULL);
	printf("errno=%d cuda_loaded=%d\n", found_errno,
	       !!dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
	return 0;
}
