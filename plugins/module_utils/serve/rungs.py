"""Which rung a server starts on: the highest that both the proof and the known-answer check allow."""

from __future__ import annotations

import uuid
from dataclasses import dataclass, field, replace

from .. import store
from ..paths import RUNTIME
from ..proof.trust import trust_at_start
from .deployment import FOLDER, Server
from .launch import Rung

LIMITS_PATH = FOLDER / "limits.json"
# Not the kernel's boot id: in a container, a server's sandbox mounts a /proc that shows the outer host's.
BOOT_ID_PATH = RUNTIME / "trial-boot"
LADDER = tuple(Rung)
DESCRIPTIONS = {
    Rung.OFF: "P2P off",
    Rung.NVLINK: "P2P over NVLink",
    Rung.PCIE: "P2P over PCIe",
    Rung.FAST: "P2P with fast all-reduce",
}


@dataclass(frozen=True)
class Limit:
    """What the known-answer check has learnt of one server."""

    rung: Rung
    reason: str
    trial_boot: str | None = None  # the marker: this boot is trying the fast rung, and any other obeys the limit
    retry: bool = False  # it holds until a run can check the answers without it


@dataclass(frozen=True)
class Limits:
    by_digest: dict[str, Limit] = field(default_factory=dict)  # so a limit lapses when its server changes


@dataclass(frozen=True)
class Choice:
    rung: Rung
    reason: str
    stepped_down: bool = False


def _limits() -> dict[str, Limit]:
    return store.load_or_empty(LIMITS_PATH, Limits).by_digest


def set_limit(server: Server, limit: Limit | None) -> None:
    limits = {digest: other for digest, other in _limits().items() if digest != server.digest}
    store.save(LIMITS_PATH, Limits({**limits, server.digest: limit} if limit else limits))


def ask_for_retry() -> None:
    store.save(LIMITS_PATH, Limits({digest: replace(limit, retry=True) for digest, limit in _limits().items()}))


def wants_retry(server: Server) -> bool:
    limit = _limits().get(server.digest)
    return limit is not None and limit.retry


def on_trial(server: Server) -> bool:
    limit = _limits().get(server.digest)
    return limit is not None and BOOT_ID_PATH.exists() and limit.trial_boot == BOOT_ID_PATH.read_text().strip()


def wants_trial(server: Server) -> bool:
    instance = server.instance
    untried = Rung.FAST in instance.launches and server.digest not in _limits()
    return untried and trust_at_start(instance.gpus).rung == Rung.PCIE


def begin_trial(server: Server) -> None:
    if not BOOT_ID_PATH.exists():
        store.write_atomically(BOOT_ID_PATH, uuid.uuid4().hex.encode())
    reason = "the rig went down while the fast all-reduce was on trial"
    set_limit(server, Limit(Rung.PCIE, reason, BOOT_ID_PATH.read_text().strip()))


def pass_trial(server: Server) -> None:
    set_limit(server, Limit(Rung.FAST, "the known-answer check passed with it"))


def _highest(server: Server, ceiling: Rung) -> Rung:
    return next(rung for rung in reversed(LADDER[: LADDER.index(ceiling) + 1]) if rung in server.instance.launches)


def below(server: Server, rung: Rung) -> Rung | None:
    """The next rung down that really starts the server another way."""
    launches = server.instance.launches
    lower = [other for other in LADDER[: LADDER.index(rung)] if launches.get(other, launches[rung]) != launches[rung]]
    return lower[-1] if lower else None


def choose(server: Server) -> Choice:
    if len(server.instance.gpus) == 1:
        return Choice(Rung.OFF, "one card has no peer")
    trust = trust_at_start(server.instance.gpus)
    rung = _highest(server, trust.rung)
    limit = _limits().get(server.digest)
    if limit and rung == Rung.PCIE and (on_trial(server) or limit.rung == Rung.FAST):
        return Choice(Rung.FAST, "on trial" if limit.trial_boot else limit.reason)
    if limit and LADDER.index(limit.rung) <= LADDER.index(rung):
        return Choice(_highest(server, limit.rung), limit.reason, stepped_down=True)
    if rung != trust.rung:
        return Choice(rung, "this plan makes no use of it" if rung == Rung.OFF else "this plan uses only the bridges")
    return Choice(rung, trust.reason)


def needs_start(server: Server, running: Rung | None) -> bool:
    return wants_trial(server) or wants_retry(server) or running != choose(server).rung
