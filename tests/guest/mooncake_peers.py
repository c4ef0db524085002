# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Moves GPU memory both ways between two processes with Mooncake's engine.

Each process fills and reads its buffer through libcuda, not through the NIC.
"""
import ctypes
import multiprocessing
import os

from mooncake.engine import TransferEngine

SIZE = 2 << 20
OFFSET, LENGTH = 4097, 300_001
ADDRESS = "127.9.0.1"
PATIENCE_SECONDS = 600


class Peer:
    """A registered GPU buffer that starts out as random bytes."""

    def __init__(self):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.pointer = ctypes.c_uint64()
        context = ctypes.c_void_p()
        assert self.cuda.cuInit(0) == 0
        assert self.cuda.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
        assert self.cuda.cuMemAlloc_v2(ctypes.byref(self.pointer), SIZE) == 0
        noise = os.urandom(SIZE)
        assert self.cuda.cuMemcpyHtoD_v2(self.pointer, noise, SIZE) == 0

        self.engine = TransferEngine()
        settings = (ADDRESS, "P2PHANDSHAKE", "rdma", "rxe0")
        assert self.engine.initialize(*settings) == 0
        assert self.engine.register_memory(self.pointer.value, SIZE) == 0

    def content(self):
        found = ctypes.create_string_buffer(SIZE)
        assert self.cuda.cuMemcpyDtoH_v2(found, self.pointer, SIZE) == 0
        return found.raw


def serve(pipe):
    target = Peer()
    segment = f"{ADDRESS}:{target.engine.get_rpc_port()}"
    pipe.send((segment, target.pointer.value, target.content()))
    receive(pipe)
    pipe.send(target.content())


def receive(pipe):
    assert pipe.poll(PATIENCE_SECONDS), "the other process is silent"
    return pipe.recv()


def spliced(into, offset, source):
    """Returns `into` with the transferred part of `source` at `offset`."""
    part = source[offset:offset + LENGTH]
    return into[:offset] + part + into[offset + LENGTH:]


def main():
    pipe, other_end = multiprocessing.Pipe()
    target = multiprocessing.Process(target=serve, args=[other_end])
    target.start()
    other_end.close()
    initiator = Peer()
    segment, remote, theirs = receive(pipe)
    ours, local = initiator.content(), initiator.pointer.value

    for transfer, offset in [
        (initiator.engine.transfer_sync_write, OFFSET),
        (initiator.engine.transfer_sync_read, SIZE // 2 + OFFSET),
    ]:
        assert transfer(segment, local + offset, remote + offset, LENGTH) == 0
    pipe.send("done")
    assert receive(pipe) == spliced(theirs, OFFSET, ours)
    assert initiator.content() == spliced(ours, SIZE // 2 + OFFSET, theirs)
    target.join()
    print("the bytes are right")


main()
