# SPDX-License-Identifier: GPL-2.0 OR MIT
apiVersion: v2
name: rs-peermem
description: GPUDirect RDMA beside the GPU Operator and the Network Operator, in place of nvidia-peermem
type: application
version: 0.3.0
appVersion: 0.3.0
