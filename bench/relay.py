"""What the relay from a server's Unix socket to its port costs a streamed reply."""

import os
import signal
import socket
import statistics
import struct
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

from ansible_collections.gpurig.llm.plugins.module_utils.serve import sockets
from lab.host import ensure_packages

EVENT_BYTES = 250  # about one token's event
PACED, PAUSE_S = 1000, 0.005
FLOOD = 200_000


def serve(listener: socket.socket) -> None:
    """Streams as many events as it is asked for, each stamped with the time at which it was sent."""
    while True:
        with listener.accept()[0] as client:
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            count, pause_s = struct.unpack("id", client.recv(16))
            for _ in range(count):
                client.sendall(struct.pack("d", time.monotonic()).ljust(EVENT_BYTES))
                if pause_s:
                    time.sleep(pause_s)


def stream(address: tuple[str, int] | str, count: int, pause_s: float = 0) -> tuple[float, list[float]]:
    """How long it all took, and each event's delay."""
    start = time.monotonic()
    with socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET) as way:
        way.connect(address)
        way.sendall(struct.pack("id", count, pause_s))
        with way.makefile("rb") as events:
            sent = (struct.unpack_from("d", events.read(EVENT_BYTES))[0] for _ in range(count))
            delays = [time.monotonic() - moment for moment in sent]
    return time.monotonic() - start, delays


def measure(port: int, folder: Path) -> None:
    server = SimpleNamespace(working_folder=folder, instance=SimpleNamespace(port=port))
    sockets.start_relay(server)
    print("| | A request | A token | Tokens/s at most |\n|---|---|---|---|")
    for name, address in (("Straight to the port", ("127.0.0.1", port)), ("Relayed", str(sockets.own_path(server)))):
        request_s = statistics.median(stream(address, 1)[0] for _ in range(200))
        token_s = statistics.median(stream(address, PACED, PAUSE_S)[1])
        rate = FLOOD / stream(address, FLOOD)[0]
        print(f"| {name} | {request_s * 1e3:.2f} ms | {token_s * 1e3:.2f} ms | {round(rate, -3):,.0f} |", flush=True)


def main() -> None:
    ensure_packages("systemd")
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        if not (group := os.fork()):
            os.setpgid(0, 0)  # so that the server and the relay end together
            if not os.fork():
                serve(listener)
            try:
                measure(listener.getsockname()[1], Path(folder))
            finally:
                os.killpg(0, signal.SIGTERM)
        os.waitpid(group, 0)


if __name__ == "__main__":
    main()
