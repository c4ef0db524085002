# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Makes a registration fail on a real GPU, with no NIC, as programs do.

It needs the preload library and then libibverbs-mock.so in LD_PRELOAD. With
PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True it exports too little, and
otherwise it registers the tensor of another process.
"""
import ctypes
import os
import sys
from ctypes import byref, c_int, c_size_t, c_uint64, c_void_p

import torch

SIZE, ACCESS, DMA_BUF = 100 << 20, 7, 1
verbs, cuda = ctypes.CDLL(None), ctypes.CDLL("libcuda.so.1")
verbs.ibv_reg_mr.restype = verbs.ibv_reg_dmabuf_mr.restype = c_void_p


def export_only_the_first_piece():
    tensor = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
    torch.cuda.synchronize()
    pointer, start, size = c_uint64(tensor.data_ptr()), c_uint64(), c_size_t()
    fd = c_int()
    assert not cuda.cuMemGetAddressRange_v2(byref(start), byref(size), pointer)
    assert not cuda.cuMemGetHandleForAddressRange(
        byref(fd), start, size, DMA_BUF, c_uint64(0))
    assert not verbs.ibv_reg_dmabuf_mr(
        None, c_uint64(0), c_size_t(SIZE), pointer, fd, ACCESS)


def register_anothers_tensor(tensor):
    pointer = c_void_p(tensor.data_ptr())
    assert not verbs.ibv_reg_mr(None, pointer, c_size_t(SIZE), ACCESS)


def share_a_tensor():
    tensor = torch.empty(SIZE, dtype=torch.uint8, device="cuda")
    child = torch.multiprocessing.get_context("spawn").Process(
        target=register_anothers_tensor, args=[tensor])
    child.start()
    child.join()
    sys.exit(child.exitcode)


if __name__ == "__main__":
    if "expandable_segments" in os.environ.get("PYTORCH_CUDA_ALLOC_CONF", ""):
        export_only_the_first_piece()
    else:
        share_a_tensor()
