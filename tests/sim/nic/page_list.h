/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#ifndef SIM_NIC_PAGE_LIST_H
#define SIM_NIC_PAGE_LIST_H

#include <rdma/ib_umem.h>

/*
 * Gives list an entry for each of the NIC's pages, cut to the host pages under the
 * region. The caller frees it, also after an error.
 */
int build_page_list(struct ib_umem *umem, struct sg_table *list);

#endif
