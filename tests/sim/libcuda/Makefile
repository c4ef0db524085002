# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# CUDA_INCLUDE is the directory of NVIDIA's cuda.h.

CFLAGS := -std=gnu11 -O2 -Wall -Wextra -Wno-unused-parameter -Werror -I.. -isystem $(CUDA_INCLUDE)

all: cuda-facts preload-facts late-loader

late-loader: ../verbs/late_loader.c ../verbs/mock.h
	$(CC) $(CFLAGS) -pthread -o $@ $<

host-path: ../verbs/host_path.c libibverbs-mock.so
	$(CC) $(CFLAGS) -mno-red-zone -Wno-missing-field-initializers -o $@ $<

old-verbs: ../verbs/old_verbs.c libibverbs-old.so
	$(CC) $(CFLAGS) -Wl,-z,now -o $@ $<

cuda-facts: facts.c facts.h libcuda.so
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda

preload-facts: preload_facts.c facts.h libcuda.so libibverbs-mock.so
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda -libverbs-mock

libibverbs-old.so: CFLAGS += -Dibv_reg_mr_ex=not_yet
libibverbs-mock.so libibverbs-old.so: ../verbs/mock.c ../verbs/mock.h ../verbs/mock.map
	$(CC) $(CFLAGS) -shared -fPIC -Wl,-z,now,--version-script=../verbs/mock.map -o $@ $<

libcuda.so: context.c memory.c pointer.c libcuda.h ../sim.h
	$(CC) $(CFLAGS) -pthread -shared -fPIC -Wl,-soname,$@.1 -o $@.1 $(filter %.c,$^)
	ln -sf $@.1 $@
