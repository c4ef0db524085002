# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# CUDA_INCLUDE is the directory of NVIDIA's cuda.h.

CFLAGS := -std=gnu11 -O2 -Wall -Wextra -Wno-unused-parameter -Werror -I.. -isystem $(CUDA_INCLUDE)

all: application-facts cuda-facts preload-facts libnvidia-ml.so.1

late-loader: ../verbs/late_loader.c libibverbs-mock.so
	$(CC) $(CFLAGS) -pthread -o $@ $<

host-path: ../verbs/host_path.c libibverbs-mock.so
	$(CC) $(CFLAGS) -mno-red-zone -Wno-missing-field-initializers -o $@ $<

old-verbs: ../verbs/old_verbs.c libibverbs-old.so
	$(CC) $(CFLAGS) -Wl,-z,now -o $@ $<

application-facts: application_facts.c facts.h cudart.h libcudart.so.12
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda -l:libcudart.so.12

cuda-facts: facts.c facts.h libcuda.so
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda

preload-facts: preload_facts.c facts.h libcuda.so libibverbs-mock.so
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda -libverbs-mock

libibverbs-old.so: CFLAGS += -Dibv_reg_mr_ex=not_yet
libibverbs-mock.so libibverbs-old.so: ../verbs/mock.c ../verbs/mock.h ../verbs/mock.map
	$(CC) $(CFLAGS) -shared -fPIC -Wl,-z,now,--version-script=../verbs/mock.map -o $@ $<

libcudart.so.12: cudart.c cudart.h libcuda.so
	$(CC) $(CFLAGS) -shared -fPIC -Wl,-soname,$@,--default-symver -o $@ $< -L. -lcuda

libnvidia-ml.so.1: nvml.c
	$(CC) $(CFLAGS) -shared -fPIC -Wl,-soname,$@ -o $@ $<

# A program that hooks some of its functions must not see the calls among them.
libcuda.so: context.c copy.c device.c lookup.c memory.c pointer.c unsupported.c libcuda.h ../sim.h
	$(CC) $(CFLAGS) -pthread -shared -fPIC -Wl,-Bsymbolic,-soname,$@.1 -o $@.1 $(filter %.c,$^)
	ln -sf $@.1 $@
