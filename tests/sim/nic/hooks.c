// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Soft-RoCE knows only struct page, and GPU memory has none. So it is given
 * tokens: pointers that encode a region and a DMA address, and that step like
 * an array of struct page. Every access then translates its token as the bus
 * would, through the IOMMU if there is one, and into the GPU's BAR.
 */
#include <linux/bitfield.h>
#include <linux/delay.h>
#include <linux/io.h>
#include <linux/iommu.h>
#include <linux/version.h>

#include "hooks.h"
#include "core/core.h"

#if LINUX_VERSION_CODE >= KERNEL_VERSION(7, 0, 0)
#define ib_umem_get ib_umem_get_va
#endif

#define TOKEN_TAG GENMASK_ULL(63, 60)
#define TOKEN_ID GENMASK_ULL(59, 44)
#define TOKEN_FRAME GENMASK_ULL(43, 6)
/* Makes an address that is not canonical, so that following a token faults. */
#define TAG 0xa

static_assert(sizeof(struct page) == 1 << 6);

struct peer_umem {
	struct ib_umem umem; /* told from a real one by having no owning_mm */
	struct sim_region *region;
	struct rxe_mr *mr;
	u32 id;
	bool revoked;
};

static unsigned int access_delay_us;
module_param(access_delay_us, uint, 0644);
MODULE_PARM_DESC(access_delay_us, "Slows each access to GPU memory, so that a free can meet one");

static unsigned long accesses;
module_param(accesses, ulong, 0444);

static DEFINE_XARRAY_ALLOC(umems);
static u8 nowhere[PAGE_SIZE] __aligned(PAGE_SIZE);

static DEFINE_MUTEX(bus_lock);
static struct pci_dev *nic;
static struct resource bar;
static void *bar_mapping;

static int find_bus(void)
{
	struct pci_dev *gpu;

	guard(mutex)(&bus_lock);
	if (bar_mapping)
		return 0;
	nic = sim_get_nic();
	gpu = sim_get_gpu();
	if (!nic || !gpu)
		return -ENODEV;
	bar = gpu->resource[SIM_GPU_BAR];
	bar_mapping = memremap(bar.start, resource_size(&bar), MEMREMAP_WB);
	return bar_mapping ? 0 : -ENOMEM;
}

/* Returns once no access is under way, and none can start. */
static void revoke(void *data)
{
	struct peer_umem *peer = data;

	WRITE_ONCE(peer->mr->state, RXE_MR_STATE_INVALID);
	WRITE_ONCE(peer->revoked, true);
	synchronize_rcu();
}

static int make_tokens(struct peer_umem *peer)
{
	struct sg_table *segments = &peer->region->table, *tokens = &peer->umem.sgt_append.sgt;
	struct scatterlist *segment, *token;
	int i, error;

	error = xa_alloc(&umems, &peer->id, peer, XA_LIMIT(1, FIELD_MAX(TOKEN_ID)), GFP_KERNEL) ?:
		sg_alloc_table(tokens, segments->nents, GFP_KERNEL);
	if (error)
		return error;
	token = tokens->sgl;
	for_each_sgtable_sg(segments, segment, i) {
		struct sim_segment bus = sim_core_segment(peer->region, segment);
		u64 page = FIELD_PREP(TOKEN_TAG, TAG) | FIELD_PREP(TOKEN_ID, peer->id) |
			   FIELD_PREP(TOKEN_FRAME, bus.address >> PAGE_SHIFT);

		sg_set_page(token, (struct page *)page, bus.size, 0);
		token = sg_next(token);
	}
	return 0;
}

struct ib_umem *sim_umem_get(struct ib_device *device, unsigned long address, size_t size,
			     int access)
{
	struct ib_umem *host = ib_umem_get(device, address, size, access);
	struct peer_umem *peer;
	int error;

	if (host != ERR_PTR(-EFAULT))
		return host;
	error = find_bus();
	if (error)
		return ERR_PTR(error);
	peer = kzalloc(sizeof(*peer), GFP_KERNEL);
	if (!peer)
		return ERR_PTR(-ENOMEM);
	peer->umem.ibdev = device;
	peer->umem.address = address;
	peer->umem.iova = address;
	peer->umem.length = size;
	peer->umem.writable = ib_access_writable(access);

	peer->region = sim_core_get(&nic->dev, address, size, revoke, peer);
	if (IS_ERR_OR_NULL(peer->region)) {
		error = PTR_ERR(peer->region) ?: -EFAULT;
		kfree(peer);
		return ERR_PTR(error);
	}
	error = make_tokens(peer);
	if (!error)
		return &peer->umem;
	sim_umem_release(&peer->umem);
	return ERR_PTR(error);
}

/* Only a region that is fully set up can be revoked. */
int rxe_mr_init_user(struct rxe_dev *rxe, u64 start, u64 length, int access, struct rxe_mr *mr)
{
	int error = stock_mr_init_user(rxe, start, length, access, mr);
	struct peer_umem *peer;

	if (error || mr->umem->owning_mm)
		return error;
	peer = container_of(mr->umem, struct peer_umem, umem);
	peer->mr = mr;
	return sim_core_ready(peer->region);
}

void sim_umem_release(struct ib_umem *umem)
{
	struct peer_umem *peer;

	if (!umem || umem->owning_mm) {
		ib_umem_release(umem);
		return;
	}
	peer = container_of(umem, struct peer_umem, umem);
	xa_erase(&umems, peer->id);
	sim_core_put(peer->region);
	sg_free_table(&umem->sgt_append.sgt);
	kfree(peer);
}

/* In some memory models, the kernel would read a struct page to find the next. */
struct page *sim_iter_page(struct sg_page_iter *iter)
{
	struct page *first = sg_page(iter->sg);

	return FIELD_GET(TOKEN_TAG, (u64)first) == TAG ? first + iter->sg_pgoffset :
							 sg_page_iter_page(iter);
}

void *sim_kmap(struct page *page)
{
	u64 token = (u64)page;
	u64 address = FIELD_GET(TOKEN_FRAME, token) << PAGE_SHIFT;
	struct iommu_domain *domain;
	struct peer_umem *peer;
	phys_addr_t target;

	rcu_read_lock();
	if (FIELD_GET(TOKEN_TAG, token) != TAG)
		return page_address(page);

	peer = xa_load(&umems, FIELD_GET(TOKEN_ID, token));
	if (violated(!peer, "DMA for a region that is gone") || READ_ONCE(peer->revoked))
		return nowhere;
	domain = iommu_get_domain_for_dev(&nic->dev);
	target = domain ? iommu_iova_to_phys(domain, address) : address;
	if (target < bar.start || target > bar.end) {
		pr_err_ratelimited("VIOLATION: DMA to %#llx, which is not GPU memory\n", address);
		return nowhere;
	}
	accesses++;
	udelay(access_delay_us);
	return bar_mapping + (target - bar.start);
}

void sim_kunmap(void *address)
{
	u64 frame = (u64)(address - bar_mapping) / SIM_GPU_PAGE;

	if (bar_mapping && frame < SIM_GPU_FRAMES && !test_bit(frame, sim_frames_used))
		pr_err_ratelimited("VIOLATION: DMA to freed GPU memory\n");
	rcu_read_unlock();
}
