"""Adds the real Ray, as the project locks it, to the mirror's index. It is large, so only its scenario asks for it."""

from .host import PROJECT
from .mirror import MIRROR
from .wheel import link_wheels, pins_in, real_wheels

_LOCK = PROJECT / "plugins/plugin_utils/locks/ray.txt"


def publish() -> None:
    link_wheels(MIRROR / "simple", real_wheels("ray", pins_in(_LOCK)))
