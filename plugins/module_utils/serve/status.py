"""The servers and the gateway, for `gpurig status`."""

from __future__ import annotations

from .. import store
from ..errors import RigError
from ..rig import Rig
from ..status import StatusLine
from .answer import require_weights_on_cards
from .client import models_at
from .deployment import DEPLOYMENT_PATH, Server, read
from .gateway import RECORD_PATH, Gateway
from .gateway_check import status_of
from .rungs import DESCRIPTIONS
from .units import alive, running_rung


def status(rig: Rig) -> list[StatusLine]:
    lines = [_server_line(server, rig) for server in read(DEPLOYMENT_PATH).servers]
    gateway = store.load(RECORD_PATH, Gateway)
    return [*lines, _gateway_line(gateway)] if gateway else lines


def _server_line(server: Server, rig: Rig) -> StatusLine:
    title = f"{server.name}: {server.model} on {server.backend}"
    if server.unit not in alive():
        return StatusLine("server", False, f"{title} is stopped (sudo gpurig serve start)")
    if server.instance.node and not server.instance.port:
        return StatusLine("server", True, f"{title} lends its cards to the head at {server.instance.node.head}")
    if not models_at(server.instance.port):
        return StatusLine("server", False, f"{title} is not ready (journalctl -u {server.unit})")
    try:
        require_weights_on_cards(server, rig)
    except RigError as error:
        return StatusLine("server", False, f"{title}: {error}")
    rung = running_rung(server)
    return StatusLine("server", True, f"{title}, {DESCRIPTIONS[rung] if rung else 'due for a restart'}")


def _gateway_line(gateway: Gateway) -> StatusLine:
    try:
        got = status_of(gateway, None)
    except RigError as error:
        return StatusLine("endpoint", False, str(error))
    if got != (401 if gateway.needs_key else 200):
        return StatusLine("endpoint", False, f"{gateway.url} gives status {got}")
    return StatusLine("endpoint", True, gateway.url + (", with a key" if gateway.needs_key else ""))
