// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * What NVIDIA's two files import for POWER9, DRM and host memory. No client of nv-p2p in
 * the rig leads to any of it.
 */
#include "os-interface.h"
#include "nv-linux.h"
#include "nv-ibmnpu.h"
#include "nv-rsync.h"

#include <drm/drm_gem.h>

#include "sim.h"

#define unreached() violation("%s was reached", __func__)

nv_linux_state_t *nv_linux_devices;
struct semaphore nv_linux_devices_lock;

int nv_register_rsync_driver(int (*get_mode)(int *mode, void *data),
			     void (*put_mode)(int mode, void *data), void (*wait)(struct pci_dev *gpu,
			     void *data), void *data)
{
	unreached();
	return -ENODEV;
}

void nv_unregister_rsync_driver(int (*get_mode)(int *mode, void *data),
				void (*put_mode)(int mode, void *data),
				void (*wait)(struct pci_dev *gpu, void *data), void *data)
{
	unreached();
}

NV_STATUS NV_API_CALL nv_get_ibmnpu_genreg_info(nv_state_t *gpu, NvU64 *address, NvU64 *size,
						void **device)
{
	unreached();
	return NV_ERR_NOT_SUPPORTED;
}

int nv_get_ibmnpu_chip_id(nv_state_t *gpu)
{
	unreached();
	return -1;
}

/* The kernel's own is in drm.ko, which the guest lacks. */
void drm_gem_object_free(struct kref *reference)
{
	unreached();
}

/* Only driver 535 has this, to map host memory. */
NvU64 NV_API_CALL os_get_num_phys_pages(void);

NvU64 NV_API_CALL os_get_num_phys_pages(void)
{
	unreached();
	return 0;
}
