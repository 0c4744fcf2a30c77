"""Letting the gateway use a server only after the known answer, and what follows a failure.

A run, the unit that follows each start and the watchdog all come through here, one at a time.
"""

from __future__ import annotations

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timezone
from pathlib import Path

from .. import store
from ..errors import RigError
from ..observe.live import observe
from ..proof.fingerprint import changes, fingerprint
from . import rungs, sockets, units, wrong_answers
from .answer import Answer, WrongAnswerError, ask_long, ask_short, require_weights_on_cards
from .deployment import DEPLOYMENT_PATH, FOLDER, Server, read
from .launch import Rung

CHECKED_PATH = FOLDER / "checked.json"
LOCK_PATH = Path("/run/gpurig-deploy.lock")


@dataclass(frozen=True)
class Checked:
    """The rung on which each server, by digest, last passed the whole check."""

    rungs: dict[str, Rung] = field(default_factory=dict)
    fingerprint: dict[str, str] = field(default_factory=dict)  # of the rig on which they did


@contextmanager
def locked(*, wait: bool = True) -> Iterator[None]:
    """Or each would take another's restarts for failures. Without waiting, a held lock raises BlockingIOError."""
    with os.fdopen(os.open(LOCK_PATH, os.O_CREAT | os.O_RDWR, 0o600)) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield


def checked_rung(server: Server, now: dict[str, str] | None = None) -> Rung | None:
    """With a fingerprint, only one that was passed on that very rig."""
    checked = store.load_or_empty(CHECKED_PATH, Checked)
    return None if now is not None and changes(checked.fingerprint, now) else checked.rungs.get(server.digest)


def _note_checked(server: Server, rung: Rung | None, now: dict[str, str]) -> None:
    passed = {each.digest: checked_rung(each, now) for each in read(DEPLOYMENT_PATH).servers} | {server.digest: rung}
    store.save(CHECKED_PATH, Checked({digest: each for digest, each in passed.items() if each}, now))


def check_server(server: Server, *, whole: bool, on_cards: bool = True) -> Answer:
    """Of one that is ready."""
    if not server.instance.port:  # the head's answer passes through these cards too
        return Answer("", "")
    answer = ask_short(server)
    if on_cards:
        require_weights_on_cards(server, observe())
    if whole:
        ask_long(server)
    return answer


def admit(server: Server, timeout_s: float, *, whole: bool = False, on_cards: bool = True) -> Answer:
    """Check a server of the deployment and let the gateway use it. The long prompt is asked where anything is new."""
    units.wait_until_ready(server, timeout_s)
    if sockets.is_linked(server):
        return check_server(server, whole=whole, on_cards=on_cards)
    mark, rung, now = sockets.process_mark(server), units.started_rung(server), fingerprint(observe())
    if rung is None:
        raise RigError("it ended while starting")
    # A cluster's head does not know what has changed on the other rigs.
    is_new = checked_rung(server, now) != rung or rungs.on_trial(server) or server.instance.node is not None
    answer = check_server(server, whole=whole or is_new, on_cards=on_cards)
    if server.instance.port:
        sockets.link(server, mark)
    if rung == Rung.FAST:
        rungs.pass_trial(server)
    _note_checked(server, rung, now)
    wrong_answers.note_pass(server.digest, rungs.DESCRIPTIONS[rung])
    return answer


def current_rung(server: Server) -> Rung:
    return units.started_rung(server) or rungs.choose(server).rung


def step_down(server: Server, rung: Rung, cause: RigError) -> bool:
    """Take a server that failed from the gateway. Returns whether its next start will be on a lower rung."""
    sockets.unlink(server)
    if isinstance(cause, WrongAnswerError):
        date = datetime.now(timezone.utc).strftime("%Y-%m-%d %H:%M UTC")
        wrong = wrong_answers.WrongAnswer(server.name, server.instance.gpus, rungs.DESCRIPTIONS[rung], str(cause), date)
        wrong_answers.note(server.digest, wrong)
    _note_checked(server, None, store.load_or_empty(CHECKED_PATH, Checked).fingerprint)
    if lower := rungs.below(server, rung):
        rungs.set_limit(server, rungs.Limit(lower, f"stepped down from {rungs.DESCRIPTIONS[rung]} after {cause}"))
    return lower is not None
