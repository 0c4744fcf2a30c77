"""The watch's part of the survey."""

from __future__ import annotations

from dataclasses import dataclass

from .. import store
from ..rig import Rig
from .record import WATCH_PATH, Watch


@dataclass(frozen=True)
class WatchLook:
    metrics_files: tuple[str, ...] = ()  # that the watch has written, as it is set up now


def look(_rig: Rig) -> WatchLook:
    paths = store.load_or_empty(WATCH_PATH, Watch).possible_metrics_paths
    return WatchLook(tuple(str(path) for path in paths if path.exists()))
