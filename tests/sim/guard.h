/* SPDX-License-Identifier: GPL-2.0 OR MIT */
/*
 * The kernel's guard(), for kernels that do not have it.
 */
#ifndef SIM_GUARD_H
#define SIM_GUARD_H

#include <linux/mutex.h>
#include <linux/spinlock.h>

#ifndef guard
typedef struct mutex *mutex_guard;
typedef struct {
	raw_spinlock_t *lock;
	unsigned long flags;
} raw_spinlock_irqsave_guard;

static inline mutex_guard mutex_enter(struct mutex *lock)
{
	mutex_lock(lock);
	return lock;
}

static inline void mutex_leave(mutex_guard *held)
{
	mutex_unlock(*held);
}

static inline raw_spinlock_irqsave_guard raw_spinlock_irqsave_enter(raw_spinlock_t *lock)
{
	raw_spinlock_irqsave_guard held = { lock };

	raw_spin_lock_irqsave(lock, held.flags);
	return held;
}

static inline void raw_spinlock_irqsave_leave(raw_spinlock_irqsave_guard *held)
{
	raw_spin_unlock_irqrestore(held->lock, held->flags);
}

#define guard(kind) kind##_guard held_guard __attribute__((cleanup(kind##_leave))) = kind##_enter
#endif

#endif
