// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * rdma-core's soft-RoCE provider, unedited, with the one operation that it lacks.
 */
#include <config.h>
#include <infiniband/driver.h>
#include <stdlib.h>

static struct ibv_mr *reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
				    uint64_t iova, int fd, int access)
{
	struct verbs_mr *mr = calloc(1, sizeof(*mr));

	if (mr && !ibv_cmd_reg_dmabuf_mr(pd, offset, length, iova, fd, access, mr, NULL))
		return &mr->ibv_mr;
	free(mr);
	return NULL;
}

static void set_ops(struct verbs_context *context, const struct verbs_context_ops *ops)
{
	verbs_set_ops(context, ops);
	verbs_set_ops(context, &(struct verbs_context_ops){ .reg_dmabuf_mr = reg_dmabuf_mr });
}

#define verbs_set_ops set_ops
#include "providers/rxe/rxe.c"
