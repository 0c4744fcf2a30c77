"""A run that is killed, or whose rig loses power, in the middle of each task that changes something."""

import random
import time

import pytest
from lab.ssh import BOOT_ID

from tests.support.faults import CHANGES, SEED, WatchedRun, assert_one_run_reaches, rig_before, undisturbed

BLOWS = ("kill", "power cut")


def await_boot(rig, other_than=None):
    deadline = time.monotonic() + 300
    while True:
        shown = rig.ssh.attempt(f"systemctl is-system-running --wait; {BOOT_ID}").stdout.split()
        if len(shown) == 2 and shown[0] in ("running", "degraded") and shown[1] != other_than:
            return
        assert time.monotonic() < deadline, "The rig does not boot"
        time.sleep(0.2)


def interrupt(rig, settings, tasks, blow):
    """Strike the first of these tasks that the run comes to, and return it.

    The moment is seeded. It is the task's end if that comes sooner than in the undisturbed run.
    """
    with WatchedRun(rig, settings) as run:
        task = run.reach(lambda task: task in tasks)
        if task is None:
            assert run.wait() == 0, run.output[-5000:]
            return None
        like = tasks[tasks.index(task)]
        share = random.Random(f"{SEED} {like.name} {blow}").uniform(0.4, 0.9)
        boot_id = rig.ssh.attempt(BOOT_ID).stdout.strip() if blow == "power cut" else None
        while task.seconds is None and time.monotonic() < task.started_s + share * like.seconds:
            time.sleep(0.01)
        if blow == "power cut":
            rig.folder.control.write_text("reset")  # cut_power would first ask the rig, which may be rebooting
    if "Reboot" in like.name:
        time.sleep(2)  # the order may be given, and not yet obeyed
    await_boot(rig, other_than=boot_id)
    print(f"{blow} {'in' if task.seconds is None else 'after'} {task.name}")
    return task


def survive(rigs, subtests, change, choose):
    tasks, wanted = undisturbed(rigs, change)
    longest_first = sorted(tasks, key=lambda task: -task.seconds)
    for task, blow in choose([(task, blow) for task in longest_first for blow in BLOWS]):
        with subtests.test(f"{blow} at {task.name}"):
            rig = rig_before(rigs, change)
            try:
                assert interrupt(rig, CHANGES[change], [task], blow)
                assert_one_run_reaches(rig, wanted, CHANGES[change])
            finally:
                rig.remove()


def test_a_model_change_survives_a_sample_of_interruptions(rigs, subtests):
    def one_of_each(cases):
        by_name = sorted(cases, key=lambda case: case[0].name)
        return [random.Random(f"{SEED} {blow}").choice([c for c in by_name if c[1] == blow]) for blow in BLOWS]

    survive(rigs, subtests, "model change", one_of_each)


@pytest.mark.extended
@pytest.mark.parametrize("change", CHANGES)
def test_one_run_finishes_what_was_interrupted_at_any_task(rigs, subtests, change):
    survive(rigs, subtests, change, list)


@pytest.mark.extended
@pytest.mark.parametrize("change", CHANGES)
def test_a_change_gets_through_though_each_run_is_interrupted_a_task_further_on(rigs, subtests, change):
    tasks, wanted = undisturbed(rigs, change)
    for blow in reversed(BLOWS):
        rig, ahead = rig_before(rigs, change), list(tasks)
        with subtests.test(blow):
            while ahead and (struck := interrupt(rig, CHANGES[change], ahead, blow)):
                ahead.remove(struck)
            assert len(ahead) < len(tasks) / 2
            assert_one_run_reaches(rig, wanted, CHANGES[change])
        rig.remove()
