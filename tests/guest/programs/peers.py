# SPDX-License-Identifier: GPL-2.0 OR MIT
"""Moves GPU memory both ways between two processes, and checks every byte.

Each process fills and reads its buffer through libcuda, not through the NIC.
"""
import ctypes
import multiprocessing
import os

SIZE = 2 << 20
OFFSET, LENGTH = 4097, 300_001
PATIENCE_SECONDS = 600


class Buffer:
    """GPU memory that starts out as random bytes."""

    def __init__(self):
        self.cuda = ctypes.CDLL("libcuda.so.1")
        self.pointer = ctypes.c_uint64()
        context = ctypes.c_void_p()
        retain = self.cuda.cuDevicePrimaryCtxRetain
        assert self.cuda.cuInit(0) == 0
        assert retain(ctypes.byref(context), 0) == 0
        assert self.cuda.cuCtxSetCurrent(context) == 0
        assert self.cuda.cuMemAlloc_v2(ctypes.byref(self.pointer), SIZE) == 0
        noise = os.urandom(SIZE)
        assert self.cuda.cuMemcpyHtoD_v2(self.pointer, noise, SIZE) == 0
        self.address = self.pointer.value

    def content(self):
        found = ctypes.create_string_buffer(SIZE)
        assert self.cuda.cuMemcpyDtoH_v2(found, self.pointer, SIZE) == 0
        return found.raw


def serve(engine, pipe):
    buffer = Buffer()
    target = engine("target", buffer)
    pipe.send((target.identity(), buffer.address, buffer.content()))
    receive(pipe)
    pipe.send(buffer.content())


def receive(pipe):
    assert pipe.poll(PATIENCE_SECONDS), "the other process is silent"
    return pipe.recv()


def spliced(into, offset, source):
    """Returns `into` with the transferred part of `source` at `offset`."""
    part = source[offset:offset + LENGTH]
    return into[:offset] + part + into[offset + LENGTH:]


def check(engine):
    """`engine(name, buffer)` registers the buffer, and can transfer."""
    pipe, other_end = multiprocessing.Pipe()
    target = multiprocessing.Process(
        target=serve, args=[engine, other_end], daemon=True)
    target.start()
    other_end.close()
    buffer = Buffer()
    initiator = engine("initiator", buffer)
    identity, remote, theirs = receive(pipe)
    initiator.connect(identity)
    ours, local = buffer.content(), buffer.address

    for operation, offset in [("WRITE", OFFSET), ("READ", SIZE // 2 + OFFSET)]:
        initiator.transfer(operation, local + offset, remote + offset, LENGTH)
    pipe.send("done")
    assert receive(pipe) == spliced(theirs, OFFSET, ours)
    assert buffer.content() == spliced(ours, SIZE // 2 + OFFSET, theirs)
    target.join()
    print("the bytes are right")
