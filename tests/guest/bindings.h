/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#include <infiniband/verbs.h>

#include "../sim/sim.h"
