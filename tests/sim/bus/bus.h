/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * What the files of sim_bus share.
 */
#include "sim.h"

/* bus.c */
bool is_gpu_memory(phys_addr_t address);

/* iommu.c */
void watch_iommu(void);

/* switch.c */
void find_switch(struct pci_dev *gpu);
bool switch_routes_directly(void);
