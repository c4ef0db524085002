# SPDX-License-Identifier: GPL-2.0 OR MIT
#
# Run plain `make` instead of Kbuild itself: conftest must first write
# config.mk, which sets every rs_ variable that is not set here.

include $(src)/config.mk

obj-m := $(rs_name).o
$(rs_name)-y := rust/rs_peermem.o rust/bindings/helpers.o rust/bindings/parameters.o
$(rs_name)-y += $(if $(filter dma_buf,$(rs_backend)),rust/bindings/dma_buf.o)
$(rs_name)-y += $(if $(filter dma_buf tegra,$(rs_backend) $(rs_features)),rust/bindings/mm.o)
$(rs_name)-y += $(if $(filter tegra,$(rs_features)),rust/bindings/tegra.o)

ccflags-y += -I$(src)/include $(addprefix -iquote,$(rs_header_dirs))
ccflags-y += -DRS_PEERMEM_VERSION='"$(rs_version)"'
# It changes with the headers, and so has Kbuild compile again.
ccflags-y += -DRS_PEERMEM_INPUTS='"$(rs_inputs)"'
ccflags-y += $(addprefix -Drs_,$(rs_features))

export RS_PEERMEM_VERSION := $(rs_version)
export RS_PEERMEM_BINDINGS := $(abspath $(obj))/bindings.rs
rs_cfg := --cfg 'rs_runtime="$(rs_runtime)"' --cfg 'rs_backend="$(rs_backend)"' \
	$(addprefix --cfg=rs_,$(rs_features))

# bindgen parses with clang whichever compiler built the kernel, so it gets only
# the flags that bear on declarations.
rs_clang_flags = --target=$(if $(CONFIG_ARM64),aarch64,x86_64)-linux-gnu \
	$(NOSTDINC_FLAGS) $(LINUXINCLUDE) $(ccflags-y) $(modname_flags) \
	$(filter -D% -std=% -fms-extensions -fshort-wchar -funsigned-char, \
		$(KBUILD_CPPFLAGS) $(KBUILD_CFLAGS) $(KBUILD_CFLAGS_MODULE)) \
	-include $(srctree)/include/linux/compiler_types.h -w

quiet_cmd_rs_bindgen = BINDGEN $@
      cmd_rs_bindgen = $(rs_bindgen) $(rs_bindgen_flags) $< -o $@ \
	$(shell sed '/^$(pound)/d' $(src)/rust/bindings/bindgen.args) -- $(rs_clang_flags)

# Kbuild remakes the C objects whenever a header that bindgen reads has changed.
targets += bindings.rs
$(obj)/bindings.rs: $(src)/rust/bindings/$(rs_backend).h \
		$(addprefix $(obj)/,$(filter %/helpers.o %/dma_buf.o,$($(rs_name)-y))) FORCE
	$(call if_changed,rs_bindgen)

$(obj)/rust/rs_peermem.o: $(obj)/bindings.rs $(src)/config.mk

ifeq ($(rs_runtime),freestanding)
include $(src)/rust/runtime/freestanding/Kbuild.include
else
rustflags-y += $(rs_cfg)
endif
