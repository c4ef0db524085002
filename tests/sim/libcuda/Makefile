# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# CUDA_INCLUDE is the directory of NVIDIA's cuda.h, and KERNEL_INCLUDE that of the
# user-space headers of Linux 6.17 or later.

CFLAGS := -std=gnu11 -O2 -Wall -Wextra -Wno-unused-parameter -Werror -I.. -isystem $(CUDA_INCLUDE)
MOCK_CFLAGS := $(CFLAGS) -Wno-missing-field-initializers -isystem $(KERNEL_INCLUDE) -Wl,-z,now

all: application-facts cuda-facts preload-facts vmm-facts verbs-callers libnvidia-ml.so.1

# METHODS is the directory of the methods.h that declarations.c needs.
commands: ../verbs/commands.c ../verbs/declarations.c $(METHODS)/methods.h libibverbs-mock.so
	$(CC) $(MOCK_CFLAGS) -I$(METHODS) -o $@ $(filter %.c,$^) -L. -libverbs-mock

causes: ../verbs/causes.c libibverbs-mock.so
	$(CC) $(MOCK_CFLAGS) -o $@ $< -L. -libverbs-mock

conduct: ../verbs/conduct.c libibverbs-mock.so
	$(CC) $(MOCK_CFLAGS) -pthread -o $@ $< -L. -libverbs-mock

host-path: ../verbs/host_path.c libibverbs-mock.so
	$(CC) $(MOCK_CFLAGS) -mno-red-zone -o $@ $< -L. -libverbs-mock

# The stem is the style of its hash table.
libcuda-%.so: ../verbs/tiny_cuda.c ../verbs/mock.h
	$(CC) $(MOCK_CFLAGS) -shared -fPIC -Wl,--hash-style=$* -o $@ $<

verbs-callers: ../verbs/callers.c facts.h libcuda.so
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda

application-facts: application_facts.c facts.h cudart.h libcudart.so.12
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda -l:libcudart.so.12

cuda-facts: facts.c facts.h libcuda.so
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda

vmm-facts: vmm_facts.c facts.h libcuda.so
	$(CC) $(CFLAGS) -o $@ $< -L. -lcuda

preload-facts: preload_facts.c facts.h libcuda.so libibverbs-mock.so
	$(CC) $(MOCK_CFLAGS) -o $@ $< -L. -lcuda -libverbs-mock

libibverbs-mock.so: ../verbs/mock.c ../verbs/kernel.c ../verbs/mock.h
	$(CC) $(MOCK_CFLAGS) -shared -fPIC -o $@ $(filter %.c,$^)

libcudart.so.12: cudart.c cudart.h libcuda.so
	$(CC) $(CFLAGS) -shared -fPIC -Wl,-soname,$@,--default-symver -o $@ $< -L. -lcuda

libnvidia-ml.so.1: nvml.c
	$(CC) $(CFLAGS) -shared -fPIC -Wl,-soname,$@ -o $@ $<

# A program that hooks some of its functions must not see the calls among them.
libcuda.so: context.c copy.c device.c lookup.c memory.c pointer.c unsupported.c vmm.c libcuda.h ../sim.h
	$(CC) $(CFLAGS) -pthread -shared -fPIC -Wl,-Bsymbolic,-soname,$@.1 -o $@.1 $(filter %.c,$^)
	ln -sf $@.1 $@
