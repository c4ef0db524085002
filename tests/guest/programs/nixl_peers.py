# SPDX-License-Identifier: GPL-2.0 OR MIT
"""The check in peers.py, with NIXL over its own UCX."""
import time

from nixl_cu12 import nixl_agent

import peers


class Nixl:
    def __init__(self, name, buffer):
        self.agent = nixl_agent(name)
        region = (buffer.address, peers.SIZE, 0, "")
        self.agent.register_memory([region], "VRAM")

    def identity(self):
        return self.agent.get_agent_metadata()

    def connect(self, identity):
        self.target = self.agent.add_remote_agent(identity)

    def transfer(self, operation, local, remote, length):
        ends = [self.agent.get_xfer_descs([(address, length, 0)], "VRAM")
                for address in (local, remote)]
        handle = self.agent.initialize_xfer(operation, *ends, self.target)
        deadline = time.monotonic() + peers.PATIENCE_SECONDS
        state = self.agent.transfer(handle)
        while state == "PROC" and time.monotonic() < deadline:
            state = self.agent.check_xfer_state(handle)
        assert state == "DONE", state
        handle.release()


peers.check(Nixl)
