# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: prevention
"""The one gate that every feature asks before it changes how a micro-batch is computed.

It is open only for what a test has compared with unchanged training. It looks at three things, in this order:
1. The settings must be listed (`_proven.py`).
2. The code must be the libraries' own (`_own_code.py`). So the next step never runs a plugin's function.
3. The loss must behave as the tested one does (`_trial.py`), since people edit it where it stands.
"""
from typing import Any, Dict, Optional

from ._events import Inputs
from ._own_code import CodeWatch, edited_file
from ._proven import why_unlisted
from ._run import Run
from ._trial import Change, why_change_shows, why_loss_differs


class Gate:
    """Ask once training has begun, when all hooks are in place. Each answer names the first obstacle, if any."""

    def __init__(self, trainer: Any) -> None:
        self._trainer = trainer
        self._obstacles: Dict[Optional[Change], Optional[str]] = {}
        self._watches: Dict[Optional[Change], CodeWatch] = {}

    def why_closed(self, inputs: Inputs, change: Optional[Change] = None) -> Optional[str]:
        """For leaving out what padded positions hold, and for `change` besides.

        Ask before each micro-batch, since a callback can add code at any step. Only the first answer takes time.
        """
        if change not in self._obstacles:
            self._obstacles[change] = 'a set-up that could not be examined'  # It stays so after an error.
            self._obstacles[change] = self._examine(inputs, change)
        elif self._obstacles[change] is None:
            self._obstacles[change] = self._watches[change].added_code()
        return self._obstacles[change]

    def _examine(self, inputs: Inputs, change: Optional[Change]) -> Optional[str]:
        trainer = self._trainer
        if change is not None:
            watch = self._watches[change] = CodeWatch(trainer, change.seen_by)
            return watch.any_code() or self.why_closed(inputs) or why_change_shows(trainer, inputs, change)
        if obstacle := why_unlisted(trainer, inputs):
            return obstacle
        watch = self._watches[None] = CodeWatch(trainer)
        return watch.any_code() or edited_file(trainer.model) or why_loss_differs(trainer, inputs)


def gate_of(run: Run) -> Gate:
    run.gate = run.gate or Gate(run.trainer)
    return run.gate
