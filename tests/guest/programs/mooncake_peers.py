# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The check in peers.py, with Mooncake's transfer engine."""
from mooncake.engine import TransferEngine

import peers

ADDRESS = "127.9.0.1"


class Mooncake:
    def __init__(self, _name, buffer):
        self.engine = TransferEngine()
        settings = (ADDRESS, "P2PHANDSHAKE", "rdma", "rxe0")
        assert self.engine.initialize(*settings) == 0
        assert self.engine.register_memory(buffer.address, peers.SIZE) == 0

    def identity(self):
        return f"{ADDRESS}:{self.engine.get_rpc_port()}"

    def connect(self, identity):
        self.segment = identity

    def transfer(self, operation, local, remote, length):
        move = {
            "WRITE": self.engine.transfer_sync_write,
            "READ": self.engine.transfer_sync_read,
        }[operation]
        assert move(self.segment, local, remote, length) == 0


peers.check(Mooncake)
