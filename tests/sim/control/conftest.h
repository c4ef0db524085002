/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/* What NVIDIA's own conftest would find on a host with OFED */
#define NV_MLNX_IB_PEER_MEM_SYMBOLS_PRESENT
