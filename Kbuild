# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Run plain `make` instead of Kbuild itself: conftest must first write
# config.mk, which sets every rs_ variable that is not set here.

include $(src)/config.mk

obj-m := $(rs_name).o
rs_c-y := kernel module nv_p2p pci process procfs $(rs_backend)
rs_c-y += $(if $(filter tegra,$(rs_features)),tegra,discrete)
rs_c-y += $(if $(filter dma_buf tegra,$(rs_backend) $(rs_features)),mm)
$(rs_name)-y := rust/rs_peermem.o $(patsubst %,rust/bindings/%.o,$(rs_c-y))

ccflags-y += -I$(src)/include $(addprefix -iquote,$(rs_header_dirs))
ccflags-y += -DRS_PEERMEM_VERSION='"$(rs_version)"'
# It changes with the headers, and so has Kbuild compile again.
ccflags-y += -DRS_PEERMEM_INPUTS='"$(rs_inputs)"'
ccflags-y += -DRS_PEERMEM_PROVIDERS='"$(rs_providers)"'
ccflags-y += $(addprefix -Drs_,$(rs_features))

ifeq ($(rs_runtime),freestanding)
include $(src)/rust/runtime/freestanding/Kbuild.include
else
include $(src)/rust/crate.mk
$(obj)/rust/rs_peermem.o: $(obj)/bindings.rs $(src)/config.mk
rustflags-y += $(rs_cfg)
endif
