"""Keeps the port of a server that shares the rig's network to the server's own account."""

from __future__ import annotations

import ctypes
import os
import signal

from ..errors import RigError

# A table with the flag `owner` is safe from `nft flush ruleset`, and goes with the process that made it.
# The first rule keeps others from asking at the port, and the second from answering there.
_RULES = """
table ip gpurig-port-{port} {{
    flags owner
    chain output {{
        type filter hook output priority 0
        ip daddr 127.0.0.0/8 tcp dport {port} meta skuid != {uid} reject with tcp reset
        ip saddr 127.0.0.0/8 tcp sport {port} meta skuid != {uid} drop
    }}
}}
"""


def guard(port: int, uid: int) -> None:
    """Leave a child behind that holds the rules until systemd stops it."""
    nft = ctypes.CDLL("libnftables.so.1")
    nft.nft_ctx_new.restype = ctypes.c_void_p
    context = ctypes.c_void_p(nft.nft_ctx_new(0))
    if nft.nft_run_cmd_from_buffer(context, _RULES.format(port=port, uid=uid).encode()):
        raise RigError(
            f"Error: port {port} cannot be closed to other users. That takes nftables in Linux 5.12 or newer. "
            "Turn rig_serve_network off, or serve without the gateway (rig_gateway_enabled: false)."
        )
    if not os.fork():
        while True:
            signal.pause()
