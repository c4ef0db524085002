# SPDX-License-Identifier: GPL-2.0 OR MIT

define help
make [VARIABLE=VALUE ...]  build rs_peermem.ko for this host
make preload               build librs_peermem_preload.so, for the dma-buf backend
make objects               build the Rust objects that spare a DKMS build the need of Rust
make tools                 build the programs, that library and those objects, in build/tools
make install               install them and the module's source, and have DKMS build it
make uninstall             undo that; both take DESTDIR and PREFIX (/usr/local)
make deb, make rpm         make packages of the same, in dist; also tarball
make dist                  make all three for x86-64 and arm64, to run on glibc 2.28
make image                 make the OCI image for Kubernetes, in dist; takes BASE and PACKAGES
make deb-module            make a package of rs_peermem.ko alone; also rpm-module
make crate-metadata        prepare the Rust kernel crate, where the headers lack it
make demo                  move data through a simulated GPU in a virtual machine
make shell                 open a shell in that machine; SHARE=DIR mounts DIR at /share,
                           RUN='COMMAND' runs that instead, IOMMU=translating turns
                           passthrough off, PACKAGES='gdb strace' adds Debian's
                           packages, and BACKEND is as below
make check [ONLY=NAME]     run the linters and the tests that need no root and no guest,
                           or those of them whose names contain NAME
make smoke [ONLY=NAME]     boot a guest with each backend, and run the main scenarios
make test [ONLY=NAME]      run every check
make stress [ONLY=NAME]    race frees and kills under KASAN and lockdep
make matrix [ONLY=NAME]    try other kernels, compilers and drivers, and whole systems
make bench                 count what a registration costs, beside nvidia-peermem
make clean                 remove what make built

Each of these is discovered unless it is given:
  KVER        the kernel's release
  KDIR        its headers
  NVIDIA_KO   the GPU driver's module
  NVIDIA_SRC  its source, which holds nvidia/nv-p2p.h
  OFED_DIR    OFED's build, which holds Module.symvers
  BACKEND     auto, peer-memory or dma-buf
  RUNTIME     auto, kernel-crate or freestanding
  DROP_IN     yes, to be nvidia_peermem in the kernel, or no
Documentation/reference.md has the rest.
endef

CARGO_TARGET_DIR ?= target
CRATE_CACHE ?= $(or $(XDG_CACHE_HOME),$(HOME)/.cache)/rs-peermem/crate
CONFTEST ?= $(CARGO_TARGET_DIR)/debug/rs-peermem-conftest
RELEASE := $(CARGO_TARGET_DIR)/$(CARGO_BUILD_TARGET)/release
HOST_CONFTEST := $(CARGO_TARGET_DIR)/release/rs-peermem-conftest
OBJECTS := build/tools/prebuilt
# Kbuild has a variable ARCH, with other names.
TOOLS_ARCH := $(or $(firstword $(subst -, ,$(CARGO_BUILD_TARGET))),$(shell uname -m))
PRELOAD := librs_peermem_preload.so
PROGRAMS := rs-peermem rs-peermem-conftest rs-peermem-setup
VERSION = $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)

# Recipes take these from the environment, where no shell can misread them.
export KVER KDIR NVIDIA_KO NVIDIA_SRC OFED_DIR BACKEND RUNTIME DROP_IN
export IOMMU KSRC CRATE_CACHE CONFTEST ONLY CARGO DESTDIR PREFIX LIBDIR BASE PACKAGES
# These are passed on as they were typed, dollar signs included.
override RUN := $(value RUN)
override SHARE := $(value SHARE)
export RUN SHARE

MAKEFLAGS += --no-print-directory
.PHONY: all module conftest preload crate-metadata demo shell check smoke test stress matrix bench
.PHONY: objects tools install uninstall dist image tarball deb rpm deb-module rpm-module clean help

all: conftest
	+@"$$CONFTEST" configure .
	@$(MAKE) module

# The second half of `all`, in a make that starts after config.mk is written.
ifeq ($(MAKECMDGOALS),module)
include build/config.mk
module:
	@$(MAKE) $(rs_kbuild) modules
	@"$$CONFTEST" check build/$(rs_name).ko
	@cp build/$(rs_name).ko rs_peermem.ko
	@echo "Built rs_peermem.ko"
endif

# Also removes the last module, so that a build that fails leaves none.
conftest:
	@rm -f rs_peermem.ko
ifeq ($(origin CONFTEST),file)
	+@scripts/cargo build --locked --package rs-peermem-conftest
endif

preload:
	+@scripts/cargo build --locked --release --package rs-peermem-preload
	@install $(RELEASE)/$(PRELOAD) .
	@echo "Built $(PRELOAD)"

# Files, so that `sudo make install` after `make tools` has no use for cargo.
tools: build/tools/$(PRELOAD) $(OBJECTS)

build/tools/$(PRELOAD): $(shell find Cargo.* Makefile conftest tools -type f 2>/dev/null)
	@$(MAKE) preload
	+@scripts/cargo build --locked --release
ifdef CARGO_BUILD_TARGET
	+@env -u CARGO_BUILD_TARGET scripts/cargo build --locked --release
endif
	@$(CARGO_TARGET_DIR)/release/rs-peermem generate build/tools
	@install -D -t build/tools $(addprefix $(RELEASE)/,$(PROGRAMS)) $(PRELOAD)

# `tools` goes on without a toolchain for the objects, since the programs are of use without them.
# A package does not, because it would then need Rust on every node.
FOR_PACKAGE := $(filter tarball deb rpm,$(MAKECMDGOALS))
$(OBJECTS): build/tools/$(PRELOAD) $(shell find rust -type f)
	@rm -rf $@
ifdef FOR_PACKAGE
	@$(MAKE) objects
else
	@if "$(HOST_CONFTEST)" check-toolchain; then $(MAKE) objects; else \
		echo "Going on without prebuilt objects: DKMS will need rustc, rust-src and bindgen" >&2; fi
endif

objects: build/tools/$(PRELOAD)
	@rm -rf $(OBJECTS) $(OBJECTS).new
	@"$(HOST_CONFTEST)" prebuild . $(TOOLS_ARCH) "$(CARGO_TARGET_DIR)/objects" $(OBJECTS).new
	@mv $(OBJECTS).new $(OBJECTS)

install tarball deb rpm: tools

install uninstall:
	@VERSION=$(VERSION) scripts/install $@ $(PARTS)

tarball deb rpm deb-module rpm-module:
	@VERSION=$(VERSION) TOOLS_ARCH=$(TOOLS_ARCH) scripts/package $@

dist:
	@mkdir -p dist
	@scripts/chroot scripts/dist | tar -xv --no-same-owner -C dist

image:
	@mkdir -p dist
	@scripts/chroot scripts/image $(VERSION) "$$BASE" "$$PACKAGES" >dist/image.new
	@mv dist/image.new dist/rs-peermem-$(VERSION)-image.tar
	@echo "Built dist/rs-peermem-$(VERSION)-image.tar"

crate-metadata:
	@scripts/crate-metadata "$${KDIR:-/lib/modules/$${KVER:-$$(uname -r)}/build}" \
		"$$CRATE_CACHE" "$$KSRC"

# These two write their figures into the manual.
bench matrix: FOR_RIG := --bind "$$PWD/Documentation" /manual

demo bench:
	@tests/rig/enter $(FOR_RIG) cargo run --locked --package rig -- $@

shell:
	@tests/rig/shell

check:
	@scripts/cargo run --locked --package check -- "$$ONLY"

smoke test stress matrix:
	@tests/rig/enter $(FOR_RIG) cargo run --locked --package rig -- $@ "$$ONLY"

clean:
	rm -rf build dist rs_peermem.ko $(PRELOAD)

help:
	@: $(info $(help))
