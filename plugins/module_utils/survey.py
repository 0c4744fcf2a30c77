"""The one read-only pass over a rig from which every step decides."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .boot.look import look as look_at_boot
from .driver.look import look as look_at_driver
from .errors import RigError
from .fleet.look import look as look_at_fleet
from .managed import snapshot
from .models.look import look as look_at_models
from .observe.live import observe
from .power.look import look as look_at_power
from .proof.look import look as look_at_proof
from .remembered.look import look as look_at_remembered
from .rig import Rig
from .serve.look import look as look_at_serve
from .tune.record import look as look_at_tuning
from .watch.look import look as look_at_watch

_LOOKS: dict[str, Callable[[Rig], Any]] = {
    "snapshot": lambda _rig: snapshot.take(snapshot.managed_files(), snapshot.managed_units()),
    "driver": look_at_driver,
    "boot": look_at_boot,
    "power": look_at_power,
    "proof": look_at_proof,
    "models": look_at_models,
    "serve": look_at_serve,
    "fleet": look_at_fleet,
    "tune": look_at_tuning,
    "watch": look_at_watch,
    "remembered": look_at_remembered,
}


def survey() -> dict[str, Any]:
    rig = observe()
    return {"rig": rig, "looks": {area: _tried(look, rig) for area, look in _LOOKS.items()}}


def _tried(look: Callable[[Rig], Any], rig: Rig) -> Any:
    """An area that cannot be read stops only the step that needs it: doctor runs without root."""
    try:
        return look(rig)
    except (RigError, OSError) as error:
        return str(error)
