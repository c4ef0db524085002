/* SPDX-License-Identifier: GPL-2.0 OR MIT */
#include <infiniband/verbs.h>

#include "../../include/rs_peermem.h"
#include "../sim/sim.h"

static const unsigned int sim_export_command = RS_PEERMEM_EXPORT;
