/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#include <stddef.h>
#include <stdint.h>

#define MOCK_HOST_MEMORY ((void *)0x1000)

/* Up to length, this is struct ibv_mr. */
struct mr {
	void *context, *pd, *addr;
	size_t length;
	uint64_t iova;
};

enum { MASK_IOVA = 1, MASK_ADDR = 2, MASK_FD = 4, MASK_DMAH = 16, MASK_BUF = 32 };

struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask, iova;
	void *addr;
	int fd;
	uint64_t fd_offset;
	void *dmah;
};

struct mr *ibv_reg_mr(void *pd, void *addr, size_t length, int access);
struct mr *ibv_reg_mr_iova(void *pd, void *addr, size_t length, uint64_t iova, int access);
struct mr *ibv_reg_mr_iova2(void *pd, void *addr, size_t length, uint64_t iova,
			    unsigned int access);
struct mr *ibv_reg_mr_ex(void *pd, struct mr_init_attr *attr);
