/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A libibverbs and a kernel with no device, for where the rig's NIC cannot be used.
 */
#include <rdma/ib_user_ioctl_cmds.h>
#include <rdma/ib_user_ioctl_verbs.h>
#include <rdma/ib_user_verbs.h>
#include <rdma/mlx5_user_ioctl_cmds.h>
#include <rdma/rdma_user_ioctl_cmds.h>
#include <stddef.h>
#include <stdint.h>

/* Open on /dev/null, which is a device on no PCI bus */
#define MOCK_FD 900
#define MOCK_HOST_MEMORY ((void *)0x1000)
/* What tiny_cuda.c takes for 1 GiB of GPU memory */
#define MOCK_GPU_MEMORY 0x7000000000UL

struct mr {
	uint32_t handle, lkey, rkey;
};

/* The provider: its driver, and an attribute that it adds to each registration */
extern uint32_t mock_driver;
extern struct ib_uverbs_attr mock_extra;

/* Each returns the same struct, or null with errno set. */
struct mr *ibv_reg_mr(void *pd, void *addr, size_t length, int access);
struct mr *ibv_reg_mr_iova2(void *pd, void *addr, size_t length, uint64_t iova,
			    unsigned int access);
struct mr *ibv_reg_dmabuf_mr(void *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
			     int access);
struct mr *mock_reg_mr_ex(void *addr, size_t length, uint64_t iova, unsigned int access);
struct mr *mock_devx_umem_reg(void *addr, size_t length, unsigned int access);
struct mr *mock_rereg_mr(void);

/* kernel.c. The first says whether its one region has what the caller was told. */
int mock_region_is(const struct mr *mr, size_t length, uint64_t iova);
struct ib_uverbs_attr *mock_attribute(struct ib_uverbs_ioctl_hdr *command, uint16_t id);
/* If a program has this function, it sees each command first, and may return an errno. */
int mock_check(struct ib_uverbs_ioctl_hdr *command) __attribute__((weak));
