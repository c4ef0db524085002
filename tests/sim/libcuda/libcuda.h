/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * A stand-in for libcuda, over the simulated GPU driver. The programs *facts.c
 * show that it answers as a real one does. Only one thread at a time may create
 * or destroy the context.
 */
#ifndef SIM_LIBCUDA_H
#define SIM_LIBCUDA_H

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>

#include "sim.h"

#pragma GCC visibility push(hidden)

/* context.c. The first three return why a call may not go on. */
CUresult need_init(void);
CUresult need_device(CUdevice device);
CUresult need_context(void);
CUcontext the_context(void);
int gpu_ioctl(enum sim_gpu_ioctl command, CUdeviceptr address, size_t size, const void *host);
bool map_for_the_cpu(CUdeviceptr address, size_t size);

/* memory.c */
#define GRANULE (2UL << 20)
#define POOL_MAPPING (32UL << 20)

enum kind { DEVICE, HOST, MANAGED, PIECE, POOLED, REGISTERED, RESERVED };

/* What one call allocated, registered, reserved or mapped */
struct buffer {
	struct buffer *next;
	enum kind kind;
	CUdeviceptr address;
	size_t size;
	size_t mapping_size;
	unsigned long long id;
	bool rdma_capable;
	/* Of a piece */
	struct buffer *reservation;
	struct handle *handle;
};

/* Holds the lock on the buffers for the rest of the block. */
#define LOCK_BUFFERS() \
	pthread_mutex_t *held_ __attribute__((cleanup(unlock_buffers))) = lock_buffers()

pthread_mutex_t *lock_buffers(void);
void unlock_buffers(pthread_mutex_t **held);
/* In a forked child, whose parent may have held it */
void reset_buffers_lock(void);
/* A piece is found before its reservation. */
struct buffer *find_buffer(CUdeviceptr address);
/* One that overlaps the range */
struct buffer *find_piece(CUdeviceptr address, size_t size);
struct buffer *add_buffer(enum kind kind, CUdeviceptr address, size_t size);
void release(struct buffer *doomed);
CUdeviceptr reserve(size_t size);
void unreserve(CUdeviceptr address, size_t size);
bool allocate_unpinnable(CUdeviceptr address, size_t size);
bool covers_a_buffer(CUdeviceptr address, size_t size);
CUdeviceptr mapping_start(const struct buffer *buffer, CUdeviceptr address);
/* It is 0 outside the pool. */
size_t offset_in_pool_mapping(CUdeviceptr address);
void free_all_buffers(void);

/* vmm.c */
void forget_piece(struct buffer *piece);

#pragma GCC visibility pop

#define TRY(call) do { CUresult result_ = (call); if (result_) return result_; } while (0)

#endif
