# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# CUDA_INCLUDE is the directory of NVIDIA's cuda.h.

CFLAGS := -std=gnu11 -O2 -Wall -Wextra -Wno-unused-parameter -Werror -I.. -isystem $(CUDA_INCLUDE)

cuda-facts: facts.c libcuda.so
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda

libcuda.so: context.c memory.c pointer.c libcuda.h ../sim.h
	$(CC) $(CFLAGS) -shared -fPIC -Wl,-soname,$@.1 -o $@.1 $(filter %.c,$^)
	ln -sf $@.1 $@
