"""Rigs in containers. Each is a lab.container.Container, removed when its test or module ends."""

import os
import pickle
import uuid
from contextlib import ExitStack

import pytest
from lab.container import CONTAINERS, Container, require_containers
from lab.host import UnavailableError, locked

from tests.support.past import set_up_by_first_release

_SKIPPED = "CONTAINER SCENARIO SKIPPED"


def _run_id():
    """Shared by all the workers of one pytest run, which inherit it."""
    return os.environ.setdefault("GPURIG_LAB_RUN", uuid.uuid4().hex[:6])


def pytest_configure(config):
    _run_id()


def pytest_sessionfinish(session):
    if not hasattr(session.config, "workerinput"):
        for path in CONTAINERS.glob(f"test-{_run_id()}-*"):
            Container(path.name).remove()


def pytest_terminal_summary(terminalreporter):
    skipped = [report for report in terminalreporter.stats.get("skipped", []) if _SKIPPED in str(report.longrepr)]
    if skipped:
        terminalreporter.section(f"{len(skipped)} CONTAINER SCENARIOS DID NOT RUN", sep="!", red=True, bold=True)


@pytest.fixture(scope="session")
def containers():
    """Skips where containers cannot start, or in CI fails."""
    try:
        require_containers()
    except UnavailableError as error:
        give_up = pytest.fail if os.environ.get("CI", "").lower() == "true" else pytest.skip
        give_up(f"{_SKIPPED}. {error}")


class Rigs:
    def __init__(self, cleanup):
        self._cleanup = cleanup

    def _new(self):
        container = Container(f"test-{_run_id()}-{uuid.uuid4().hex[:6]}")
        self._cleanup.callback(container.remove)
        return container

    def bare(self, rig="quad-3090", overrides=None, **options):
        """A fresh Debian on this hardware. The options are Container.create's."""
        return self._new().create(rig, overrides, **options).start()

    def clone(self, original, overrides=None):
        """A stopped rig's disk, booted on its hardware with these changes."""
        return self._new().clone(original, overrides).start()

    def template(self, name, prepare, rig="quad-3090", overrides=None, **options):
        """A stopped rig to clone, and what `prepare(rig)` returned. It is made once, whichever worker asks first."""
        original = Container(f"test-{_run_id()}-{name}")
        outcome = original.folder.path / "outcome"
        with locked(f"test-{name}-{_run_id()}"):
            if not outcome.exists():
                original.create(rig, overrides, **options).start()
                try:
                    result = prepare(original)
                except Exception as error:  # kept, so that each test which needs it fails at once
                    result = error
                original.stop()
                outcome.write_bytes(pickle.dumps(result))
        result = pickle.loads(outcome.read_bytes())
        if isinstance(result, Exception):
            raise result
        return original, result

    def _provisioned(self):
        return self.template("provisioned", lambda rig: rig.play().succeeded())

    def provisioned(self, overrides=None):
        """A quad-3090 that site.yml has finished, just rebooted with these changes to its hardware."""
        return self.clone(self._provisioned()[0], overrides)

    def released(self, overrides=None):
        """A quad-3090 that the first release has set up with `-e` RELEASE_SETTINGS. Its inventory names no model."""
        return self.clone(self.template("released", set_up_by_first_release)[0], overrides)

    @property
    def first_run(self):
        """The result of the run that took that rig from bare."""
        return self._provisioned()[1]


def _rigs(containers):
    with ExitStack() as cleanup:
        yield Rigs(cleanup)


rigs = pytest.fixture(_rigs, name="rigs")
module_rigs = pytest.fixture(_rigs, name="module_rigs", scope="module")
