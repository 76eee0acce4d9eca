"""A KV policy: v7xsim run --plugin power_of_two.py --set hardware.kv.policy=power-of-two"""

import v7xsim


@v7xsim.register("kv_policy", "power-of-two")
class PowerOfTwo:
    """Holds room for the next power of two of a request's tokens, or just enough if memory is short."""

    def __init__(self, memory):
        self.memory = memory

    def allocate(self, request, tokens):
        for room_tokens in (1 << (tokens - 1).bit_length(), tokens):
            if self.memory.hold(request, self.memory.size_bytes(room_tokens)):
                return room_tokens
        return 0
