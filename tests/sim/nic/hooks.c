// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Soft-RoCE knows only struct page, and GPU memory has none. So it is given
 * tokens: pointers that encode a region and a DMA address, and that step like
 * an array of struct page. Every access then translates its token as the bus
 * would, through the IOMMU if there is one, and into the GPU's BAR.
 */
#include <linux/bitfield.h>
#include <linux/delay.h>

#include "hooks.h"
#include "core/core.h"
#include "page_list.h"

#if LINUX_VERSION_CODE >= KERNEL_VERSION(7, 0, 0)
#define ib_umem_get ib_umem_get_va
#define DMAH_PARAMETER struct ib_dmah *dmah,
#define DMAH_ARGUMENT dmah,
#else
#define DMAH_PARAMETER
#define DMAH_ARGUMENT
#endif

/* A guest may have no peer-memory core. */
#pragma weak sim_core_get
#pragma weak sim_core_put
#pragma weak sim_core_ready
#pragma weak sim_core_segment

#define TOKEN_TAG GENMASK_ULL(63, 60)
#define TOKEN_ID GENMASK_ULL(59, 44)
#define TOKEN_FRAME GENMASK_ULL(43, 6)
/* Makes an address that is not canonical, so that following a token faults. */
#define TAG 0xa

static_assert(sizeof(struct page) == 1 << 6);

struct peer_umem {
	struct ib_umem umem; /* told from a real one by having no owning_mm */
	/* One of these two */
	struct sim_region *region;
	struct ib_umem *import;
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

/* A dma-buf's umem, on its way through soft-RoCE's own registration in that task */
static DEFINE_MUTEX(arrival_lock);
static struct task_struct *arriving_in;
static struct ib_umem *arriving;

/* Returns once no access is under way, and none can start. */
static void revoke(void *data)
{
	struct peer_umem *peer = data;

	WRITE_ONCE(peer->mr->state, RXE_MR_STATE_INVALID);
	WRITE_ONCE(peer->revoked, true);
	synchronize_rcu();
}

/* As the peer-memory core or the importer leaves them: cut to the host pages under the region */
static int copy_segments(struct peer_umem *peer, struct sg_table *copy)
{
	struct sg_table *segments = peer->import ? &peer->import->sgt_append.sgt :
						   &peer->region->table;
	struct scatterlist *segment, *entry;
	int i, error = sg_alloc_table(copy, segments->nents, GFP_KERNEL);

	if (error)
		return error;
	entry = copy->sgl;
	for_each_sgtable_dma_sg(segments, segment, i) {
		struct sim_segment bus = peer->region ? sim_core_segment(peer->region, segment) :
			(struct sim_segment){ sg_dma_address(segment), sg_dma_len(segment) };

		sg_dma_address(entry) = bus.address;
		sg_dma_len(entry) = bus.size;
		entry = sg_next(entry);
	}
	return 0;
}

static int make_tokens(struct peer_umem *peer)
{
	struct sg_table *tokens = &peer->umem.sgt_append.sgt;
	struct ib_umem mapped = peer->umem;
	struct scatterlist *token;
	int i, error;

	error = xa_alloc(&umems, &peer->id, peer, XA_LIMIT(1, FIELD_MAX(TOKEN_ID)), GFP_KERNEL) ?:
		copy_segments(peer, &mapped.sgt_append.sgt) ?: build_page_list(&mapped, tokens);
	sg_free_table(&mapped.sgt_append.sgt);
	if (error)
		return error;
	for_each_sgtable_sg(tokens, token, i) {
		u64 page = FIELD_PREP(TOKEN_TAG, TAG) | FIELD_PREP(TOKEN_ID, peer->id) |
			   FIELD_PREP(TOKEN_FRAME, sg_dma_address(token) >> PAGE_SHIFT);

		sg_set_page(token, (struct page *)page, sg_dma_len(token), 0);
	}
	return 0;
}

struct ib_umem *sim_umem_get(struct ib_device *device, unsigned long address, size_t size,
			     int access)
{
	bool is_import = READ_ONCE(arriving_in) == current;
	struct peer_umem *peer;
	int error;

	if (!is_import) {
		struct ib_umem *host = ib_umem_get(device, address, size, access);

		if (host != ERR_PTR(-EFAULT) || !sim_core_get)
			return host;
	}
	peer = kzalloc(sizeof(*peer), GFP_KERNEL);
	if (!peer)
		return ERR_PTR(-ENOMEM);
	peer->umem.ibdev = device;
	peer->umem.address = address;
	peer->umem.iova = address;
	peer->umem.length = size;
	peer->umem.writable = ib_access_writable(access);

	if (is_import)
		swap(peer->import, arriving);
	else
		peer->region = sim_core_get(&sim_nic->dev, address, size, revoke, peer);
	if (!is_import && IS_ERR_OR_NULL(peer->region)) {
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
	return peer->region ? sim_core_ready(peer->region) : 0;
}

static struct ib_mr *reg_dmabuf_mr(struct ib_pd *pd, u64 offset, u64 length, u64 iova, int fd,
				   int access, DMAH_PARAMETER struct uverbs_attr_bundle *attrs)
{
	struct ib_umem *import = sim_import(fd, offset, length);
	struct ib_mr *mr;

	if (IS_ERR(import))
		return ERR_CAST(import);
	mutex_lock(&arrival_lock);
	arriving = import;
	WRITE_ONCE(arriving_in, current);
	mr = pd->device->ops.reg_user_mr(pd, iova, length, iova, access, DMAH_ARGUMENT NULL);
	WRITE_ONCE(arriving_in, NULL);
	ib_umem_release(arriving);
	mutex_unlock(&arrival_lock);

	/* On this path the RDMA core leaves these to the driver. */
	if (!IS_ERR(mr)) {
		mr->iova = iova;
		mr->length = length;
	}
	return mr;
}

int sim_register_device(struct ib_device *device, const char *name, struct device *dma_device)
{
	device->ops.reg_user_mr_dmabuf = reg_dmabuf_mr;
	/* Where the guest has a PCIe tree, sysfs shows the NIC in it. */
	if (pci_upstream_bridge(sim_nic))
		device->dev.parent = &sim_nic->dev;
	return ib_register_device(device, name, dma_device);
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
	if (peer->region)
		sim_core_put(peer->region);
	ib_umem_release(peer->import);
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
	struct peer_umem *peer;
	void *target;

	rcu_read_lock();
	if (FIELD_GET(TOKEN_TAG, token) != TAG)
		return page_address(page);

	peer = xa_load(&umems, FIELD_GET(TOKEN_ID, token));
	if (violated(!peer, "DMA for a region that is gone") || READ_ONCE(peer->revoked))
		return nowhere;
	target = sim_dma_begin(address);
	if (!target)
		return nowhere;
	accesses++;
	udelay(access_delay_us);
	return target;
}

void sim_kunmap(void *address)
{
	sim_dma_end(address);
	rcu_read_unlock();
}
