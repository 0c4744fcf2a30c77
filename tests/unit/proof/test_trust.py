"""How far a group of cards may talk, for each kind of proof."""

from dataclasses import replace
from itertools import permutations

import pytest
from ansible_collections.gpurig.llm.plugins.module_utils import store
from ansible_collections.gpurig.llm.plugins.module_utils.proof.fingerprint import fingerprint
from ansible_collections.gpurig.llm.plugins.module_utils.proof.record import Pair, Proof, Verdict
from ansible_collections.gpurig.llm.plugins.module_utils.proof.trust import (
    Trust,
    staleness,
    trust_at_start,
    trusted_rung,
)
from ansible_collections.gpurig.llm.plugins.module_utils.rig import Host, Rig
from ansible_collections.gpurig.llm.plugins.module_utils.serve.launch import Rung

RIG = Rig(host=Host(kernel="6.1"))
CORRUPT, HANG, SLOW = Verdict.CORRUPT, Verdict.HANG, Verdict.SLOW


def proof(bridges=(), **verdicts):
    """Of cards a to d. `ab=SLOW` is the verdict from a to b, and all others pass."""
    pairs = (
        Pair(
            a,
            b,
            verdicts.get(a + b, Verdict.PASS),
            "seen." * (a + b in verdicts),
            {a + b, b + a} & set(bridges) != set(),
        )
        for a, b in permutations("abcd", 2)
    )
    return Proof(fingerprint(RIG), tuple(pairs))


@pytest.mark.parametrize(
    ("proven", "cards", "rung", "reason"),
    [
        (proof(), "abcd", Rung.PCIE, "all 12 ordered pairs passed the P2P proof"),
        (proof(), "a", Rung.OFF, "one card has no use for P2P"),
        (proof(), "ae", Rung.OFF, "P2P from a to e was not tested (the proof does not cover this pair)"),
        (proof(ba=CORRUPT), "ab", Rung.OFF, "P2P from b to a corrupts data (seen)"),
        (proof(ba=CORRUPT), "cd", Rung.PCIE, "all 2 ordered pairs passed the P2P proof"),
        (proof(ab=SLOW, cd=CORRUPT, dc=HANG), "abcd", Rung.OFF, "P2P from c to d corrupts data (seen)"),
        (proof(["ab"]), "ab", Rung.NVLINK, "NVLink passed the proof"),
        (proof(["ab", "cd"]), "abcd", Rung.PCIE, "all 12 ordered pairs passed the P2P proof"),
        (
            proof(["ab"], ac=HANG),
            "abc",
            Rung.NVLINK,
            "NVLink passed the proof, but not PCIe: P2P from a to c hangs (seen)",
        ),
        (proof(["ab", "cd"], cd=CORRUPT), "abcd", Rung.OFF, "NVLink from c to d corrupts data (seen)"),
    ],
)
def test_the_planner_and_the_launcher_trust_a_group_alike(tmp_path, proven, cards, rung, reason):
    store.save(tmp_path / "proof", proven)
    at_start = trust_at_start(cards, tmp_path / "proof")
    assert at_start == trusted_rung(replace(RIG, proof=proven), cards) == Trust(rung, reason)
    assert rung != Rung.PCIE or at_start.fingerprint == fingerprint(RIG)


def test_no_proof_is_not_a_stale_one():
    assert staleness(RIG) == ""


def test_without_a_current_proof_there_is_no_p2p(tmp_path):
    (tmp_path / "damaged").write_text("{")
    for trust, why in (
        (trusted_rung(RIG, "ab"), "has not been proven"),
        (trusted_rung(Rig(host=Host(kernel="6.2"), proof=proof()), "ab"), "out of date: the kernel changed"),
        (trust_at_start("ab", tmp_path / "absent"), "since this boot"),
        (trust_at_start("ab", tmp_path / "damaged"), "cannot be read"),
        (trust_at_start("ab", tmp_path), "cannot be read"),
    ):
        assert (trust.rung, why in trust.reason) == (Rung.OFF, True)
