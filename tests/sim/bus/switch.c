// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * A PCIe switch that has both the GPU and the NIC. QEMU's has no ACS capability,
 * so this adds one to the NIC's port.
 */
#include <linux/module.h>

#include "bus.h"

#define ACS_OFFSET 0x200

/* The port's ACS control register */
KNOB(acs_control, 0);

static struct pci_dev *nic_port;
static struct pci_ops *real_ops, ops_with_acs;

static int read_with_acs(struct pci_bus *bus, unsigned int devfn, int where, int size, u32 *value)
{
	int error;

	if (devfn != nic_port->devfn || where < PCI_CFG_SPACE_SIZE)
		return real_ops->read(bus, devfn, where, size, value);
	error = real_ops->read(bus, devfn, where & ~3, 4, value);
	switch (where & ~3) {
	case PCI_CFG_SPACE_SIZE: /* the port's only other extended capability */
		*value |= ACS_OFFSET << 20;
		break;
	case ACS_OFFSET:
		*value = PCI_EXT_CAP_ID_ACS | 1 << 16;
		break;
	case ACS_OFFSET + PCI_ACS_CAP:
		*value = 0x7f | acs_control << 16;
		break;
	}
	*value = *value >> 8 * (where & 3) & GENMASK(8 * size - 1, 0);
	return error;
}

void find_switch(struct pci_dev *gpu)
{
	struct pci_dev *port = pci_upstream_bridge(sim_nic), *gpu_port = pci_upstream_bridge(gpu);

	if (!port || !gpu_port || port->bus != gpu_port->bus || pci_is_root_bus(port->bus))
		return;
	nic_port = port;
	real_ops = port->bus->ops;
	ops_with_acs = *real_ops;
	ops_with_acs.read = read_with_acs;
	pci_bus_set_ops(port->bus, &ops_with_acs);
}

/* Whether the NIC's requests for the GPU's BAR turn round in the switch, unseen by the IOMMU */
bool switch_routes_directly(void)
{
	return nic_port && !(acs_control & PCI_ACS_RR);
}
