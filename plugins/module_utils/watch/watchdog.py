"""Restarts a server that is up but no longer answers."""

from __future__ import annotations

import re
import time
from dataclasses import dataclass, field

from .. import paths, store
from ..commands import attempt, run
from ..errors import RigError
from ..managed.snapshot import unit_states
from ..serve.client import request
from ..serve.deployment import DEPLOYMENT_PATH, Server, read
from .patience import Activity, History
from .record import Watch

_HISTORIES_PATH = paths.RUNTIME / "watchdog.json"
_LONGEST_WAIT_S = 15
# llama.cpp's, vLLM's and SGLang's.
_TOKEN_COUNTER = re.compile(r"^\w+:(?:n_decode|prompt_tokens|generation_tokens|realtime_tokens)_total\b.*", re.M)


@dataclass(frozen=True)
class Histories:
    servers: dict[str, History] = field(default_factory=dict)


def check_servers(watch: Watch) -> dict[str, History | None]:
    """By server; None for one that is stopped, which is the owner's business."""
    servers = [server for server in read(DEPLOYMENT_PATH).servers if server.instance.port]  # the others cannot be asked
    units = unit_states(server.unit for server in servers)
    known = dict(store.load_or_empty(_HISTORIES_PATH, Histories).servers)
    running = [server for server in servers if units[server.unit].active]
    for server in running:
        history = known.get(server.name, History()).of_process(units[server.unit].started_s)
        known[server.name] = _check(server, history, watch)
    store.save(_HISTORIES_PATH, Histories(known))
    return {server.name: known[server.name] if server in running else None for server in servers}


def _check(server: Server, history: History, watch: Watch) -> History:
    wait_s = min(watch.patience_s, _LONGEST_WAIT_S)
    activity = _activity(server, wait_s)
    if history.worked(activity):
        return history.seen_alive(activity, time.time())
    if not history.worth_asking(activity, time.time(), watch):
        return history
    if _answers(server, wait_s):
        return history.seen_alive(_activity(server, wait_s), time.time())
    now_s = time.time()
    history = history.seen_silent(now_s, watch)
    if not history.hung(activity, now_s, watch):
        return history
    if not history.may_restart(now_s, watch):
        print(f"{server.name} does not answer, and is left alone: the limit is {watch.restarts_per_hour} an hour.")
        return history
    print(f"{server.name} has neither answered nor made progress for {watch.patience_s} s or more. Restarting it.")
    run("systemctl", "try-restart", "--no-block", server.unit)
    return history.restarted(now_s)


def _answers(server: Server, wait_s: float) -> bool:
    body = {"model": server.model, "prompt": "One, two,", "max_tokens": 2}
    try:
        with request(server.instance.port, "/v1/completions", body, wait_s) as response:
            response.read()
    except RigError:
        return False
    return True


def _activity(server: Server, wait_s: float) -> Activity:
    port = server.instance.port
    sockets = attempt("ss", "-HtinO", "state", "established", f"sport = :{port}").stdout.splitlines()
    try:
        with request(port, "/metrics", timeout_s=wait_s) as response:
            counters = _TOKEN_COUNTER.findall(response.read().decode())
    except RigError:
        counters = []
    sent = sorted(count for line in sockets for count in re.findall(r"bytes_sent:\d+", line))
    return Activity("\n".join(counters or sent), counted=bool(counters), clients=len(sockets))
