"""Runs any gpurig module, so that pynvml travels with it and its result reaches the report."""

from __future__ import annotations

from typing import Any

from ..plugin_utils.action import RigAction

# A boot unit may have done their work since the survey, which is then out of date though they change nothing.
_SHARED_WITH_A_UNIT = ("acs_redirect", "gpu_power", "p2p_proof")


class ActionModule(RigAction):
    _supports_async = True

    def act(self) -> dict[str, Any]:
        module = self._task.action.rpartition(".")[2]
        result = self.call(module, dict(self._task.args))
        if module in _SHARED_WITH_A_UNIT and not self._task.check_mode:
            self.record.stale = True
        if any(key in result for key in ("summary", "findings", "report")):
            self.record.note(module, result)
        return result
