"""How the rig watches itself."""

from __future__ import annotations

from dataclasses import dataclass

from ...module_utils import store
from ...module_utils.watch.record import Watch
from ..context import Context


@dataclass(frozen=True)
class MonitorDecision:
    on: bool
    record: str  # the text of /etc/gpurig/watch.json
    old_metrics: tuple[str, ...]  # which node_exporter would go on serving as the rig's present state


def decide(context: Context) -> MonitorDecision:
    settings = context.settings
    folder = settings.text("rig_monitor_metrics_dir")
    if folder.lower() != "auto" and not folder.startswith("/"):
        raise settings.refusal("rig_monitor_metrics_dir", "auto, or the full path of a folder on the rig")
    watch = Watch(
        metrics_folder=folder if folder.startswith("/") else None,
        patience_s=settings.integer("rig_monitor_patience", 1, unit="s|seconds") or 0,
        restarts_per_hour=settings.integer("rig_monitor_restarts") or 0,
        start_timeout_s=settings.start_timeout_s(),
    )
    on = settings.flag("rig_monitor")
    return MonitorDecision(on, store.encode(watch), () if on else tuple(map(str, watch.possible_metrics_paths)))
