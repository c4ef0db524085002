// SPDX-License-Identifier: GPL-2.0 OR MIT
/*
 * Allocating and freeing. GPU memory is an inaccessible range of the
 * address space, which the simulated driver has been told about.
 */
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/param.h>

#include "libcuda.h"

#define ANONYMOUS (MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE)
#define SMALL_ALIGNMENT 512
#define POOL_SIZE (8 * POOL_MAPPING)

static struct buffer *buffers;
static unsigned long long last_id;

/* Small allocations share a granule. Each takes the first gap that is large enough. */
static CUdeviceptr shared_granule;

/* The one pool is filled from its start, and keeps its mappings. */
static CUdeviceptr pool;
static size_t pool_used, pool_mapped;

/* Addresses that were given back. A reservation of the same size takes the latest. */
static struct vacancy {
	struct vacancy *next;
	CUdeviceptr address;
	size_t size;
} *vacancies;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

void reset_buffers_lock(void)
{
	pthread_mutex_init(&lock, NULL);
}

pthread_mutex_t *lock_buffers(void)
{
	pthread_mutex_lock(&lock);
	return &lock;
}

void unlock_buffers(pthread_mutex_t **held)
{
	pthread_mutex_unlock(*held);
}

struct buffer *find_buffer(CUdeviceptr address)
{
	struct buffer *buffer = buffers;

	while (buffer && address - buffer->address >= buffer->size)
		buffer = buffer->next;
	return buffer;
}

struct buffer *find_piece(CUdeviceptr address, size_t size)
{
	for (struct buffer *buffer = buffers; buffer; buffer = buffer->next)
		if (buffer->kind == PIECE && buffer->address < address + size &&
		    address < buffer->address + buffer->size)
			return buffer;
	return NULL;
}

bool covers_a_buffer(CUdeviceptr address, size_t size)
{
	for (struct buffer *buffer = buffers; buffer; buffer = buffer->next)
		if (buffer->address >= address && buffer->address + buffer->size <= address + size)
			return true;
	return false;
}

CUdeviceptr mapping_start(const struct buffer *buffer, CUdeviceptr address)
{
	CUdeviceptr first = buffer->kind == POOLED ? pool : buffer->address & ~(GRANULE - 1);

	return buffer->id ? address - (address - first) % buffer->mapping_size : 0;
}

size_t offset_in_pool_mapping(CUdeviceptr address)
{
	return address - pool < pool_mapped ? (address - pool) % POOL_MAPPING : 0;
}

CUdeviceptr reserve(size_t size)
{
	void *area;

	for (struct vacancy **link = &vacancies; *link; link = &(*link)->next) {
		struct vacancy found = **link;

		if (found.size == size) {
			free(*link);
			*link = found.next;
			return found.address;
		}
	}
	area = mmap(NULL, size + GRANULE, PROT_NONE, ANONYMOUS, -1, 0);
	return area == MAP_FAILED ? 0 : roundup((CUdeviceptr)area, GRANULE);
}

void unreserve(CUdeviceptr address, size_t size)
{
	struct vacancy *vacancy = malloc(sizeof(*vacancy));

	mmap((void *)address, size, PROT_NONE, ANONYMOUS | MAP_FIXED, -1, 0);
	if (vacancy) {
		*vacancy = (struct vacancy){ vacancies, address, size };
		vacancies = vacancy;
	}
}

bool allocate_unpinnable(CUdeviceptr address, size_t size)
{
	return !gpu_ioctl(SIM_GPU_ALLOCATE, address, size, NULL) &&
	       !gpu_ioctl(SIM_GPU_HIDE, address, 0, NULL);
}

static CUdeviceptr place_in_pool(size_t size)
{
	size_t start = pool_used;

	pool = pool ?: reserve(POOL_SIZE);
	if (!pool || size > POOL_SIZE - start)
		return 0;
	for (; pool_mapped < start + size; pool_mapped += POOL_MAPPING)
		if (!allocate_unpinnable(pool + pool_mapped, POOL_MAPPING))
			return 0;
	pool_used += roundup(size, SMALL_ALIGNMENT);
	return pool + start;
}

static CUdeviceptr first_gap(size_t size)
{
	CUdeviceptr address = shared_granule;
	struct buffer *buffer = buffers;

	while (buffer) {
		if (address < buffer->address + buffer->size && buffer->address < address + size) {
			address = roundup(buffer->address + buffer->size, SMALL_ALIGNMENT);
			buffer = buffers;
		} else {
			buffer = buffer->next;
		}
	}
	return address + size <= shared_granule + GRANULE ? address : 0;
}

/* A real kernel refuses a long-term pin of managed memory, with EFAULT. So does this one. */
static bool put_memory_at(enum kind kind, CUdeviceptr address, size_t size)
{
	if (kind == HOST)
		return !mprotect((void *)address, size, PROT_READ | PROT_WRITE);
	if (kind == MANAGED)
		return allocate_unpinnable(address, size) && map_for_the_cpu(address, size);
	return !gpu_ioctl(SIM_GPU_ALLOCATE, address, size, NULL);
}

static CUdeviceptr place(enum kind kind, size_t size)
{
	size_t mapping_size = roundup(size, GRANULE);
	bool small = kind == DEVICE && size <= GRANULE / 2;
	CUdeviceptr address;

	if (kind == POOLED)
		return place_in_pool(size);
	address = small && shared_granule ? first_gap(size) : 0;
	if (address)
		return address;
	address = reserve(mapping_size);
	if (!address || !put_memory_at(kind, address, mapping_size))
		return 0;
	if (small)
		shared_granule = address;
	return address;
}

struct buffer *add_buffer(enum kind kind, CUdeviceptr address, size_t size)
{
	struct buffer *buffer = malloc(sizeof(*buffer));

	if (!buffer)
		return NULL;
	*buffer = (struct buffer){
		.next = buffers, .kind = kind, .address = address, .size = size,
		.rdma_capable = kind == DEVICE,
	};
	if (kind != RESERVED) {
		buffer->mapping_size = kind == POOLED ? POOL_MAPPING : roundup(size, GRANULE);
		buffer->id = ++last_id;
	}
	return buffers = buffer;
}

static CUresult allocate(enum kind kind, size_t size, CUdeviceptr *address)
{
	LOCK_BUFFERS();

	TRY(need_context());
	if (!size)
		return CUDA_ERROR_INVALID_VALUE;
	*address = place(kind, size);
	return *address && add_buffer(kind, *address, size) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

void release(struct buffer *doomed)
{
	CUdeviceptr granule = doomed->address & ~(GRANULE - 1);
	enum kind kind = doomed->kind;
	bool shared = false;

	for (struct buffer **link = &buffers; *link;) {
		if (*link == doomed) {
			*link = doomed->next;
			continue;
		}
		shared |= (*link)->address - granule < GRANULE;
		link = &(*link)->next;
	}
	if (kind == PIECE) {
		forget_piece(doomed);
	} else if (kind != POOLED && kind != REGISTERED && !(kind == DEVICE && shared)) {
		if (kind == DEVICE || kind == MANAGED)
			gpu_ioctl(SIM_GPU_FREE, granule, 0, NULL);
		unreserve(granule, roundup(doomed->size, GRANULE));
		if (shared_granule == granule)
			shared_granule = 0;
	}
	free(doomed);
}

void free_all_buffers(void)
{
	LOCK_BUFFERS();

	while (buffers)
		release(buffers);
}

static CUresult free_buffer(CUdeviceptr address, enum kind kind, enum kind or_kind)
{
	LOCK_BUFFERS();
	struct buffer *buffer = find_buffer(address);

	TRY(need_context());
	if (!buffer || buffer->address != address ||
	    (buffer->kind != kind && buffer->kind != or_kind))
		return CUDA_ERROR_INVALID_VALUE;
	release(buffer);
	return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr *address, size_t size)
{
	return allocate(DEVICE, size, address);
}

CUresult cuMemAllocHost(void **address, size_t size)
{
	CUdeviceptr allocated;

	TRY(allocate(HOST, size, &allocated));
	*address = (void *)allocated;
	return CUDA_SUCCESS;
}

CUresult cuMemAllocManaged(CUdeviceptr *address, size_t size, unsigned int flags)
{
	return allocate(MANAGED, size, address);
}

CUresult cuMemFree(CUdeviceptr address)
{
	return free_buffer(address, DEVICE, MANAGED);
}

CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
	return allocate(POOLED, size, address);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
	return free_buffer(address, POOLED, POOLED);
}

CUresult cuMemFreeHost(void *address)
{
	return free_buffer((CUdeviceptr)address, HOST, HOST);
}

CUresult cuMemHostRegister(void *bytes, size_t size, unsigned int flags)
{
	CUdeviceptr address = (CUdeviceptr)bytes;
	LOCK_BUFFERS();

	TRY(need_context());
	for (struct buffer *other = buffers; other; other = other->next)
		if (address < other->address + other->size && other->address < address + size)
			return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
	return add_buffer(REGISTERED, address, size) ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult cuMemHostUnregister(void *address)
{
	CUresult result = free_buffer((CUdeviceptr)address, REGISTERED, REGISTERED);

	return result == CUDA_ERROR_INVALID_VALUE ? CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED : result;
}
