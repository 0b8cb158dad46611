# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Names the micro-batch whose loss is not finite, which the logged average hides."""
import math
import torch
from typing import List, Optional, Tuple

from ._events import Listener
from ._places import describe_place
from ._schema import Batch, Kind, Nonfinite
from ._tracker import Tracker
from .messages import _report, never_raises

_MOST_UNREAD = 4096  # A run that never logs would otherwise keep every loss.
_FIRST_WARNINGS, _THEN_EVERY = 3, 100


class Losses(Listener):
    """Reads a loss only where the loop waits for the device anyway: in its NaN filter, or else at the next log."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker, self._count = tracker, 0
        self._unread: List[Tuple[Batch, torch.Tensor]] = []
        self.check = never_raises(self._check, 'a loss could not be checked')

    def on_backward_end(self, loss: torch.Tensor) -> None:
        self._unread.append((self._tracker.batch, loss))
        if self._tracker.trainer.args.logging_nan_inf_filter or len(self._unread) >= _MOST_UNREAD:
            self.check()

    def on_log(self) -> None:
        self.check()

    def on_exit(self, error: Optional[BaseException]) -> None:
        self.check()

    def _check(self) -> None:
        unread, self._unread = self._unread, []
        for batch, loss in unread:
            value = float(loss)
            if not math.isfinite(value):
                self._note(batch, value)

    def _note(self, batch: Batch, value: float) -> None:
        self._count += 1
        step, micro = batch['step'], batch['micro']
        self._tracker.records.write(Kind.NONFINITE, **Nonfinite(step=step, micro=micro, loss=str(value)))
        if self._count <= _FIRST_WARNINGS or self._count % _THEN_EVERY == 0:
            message = (f'the loss is {value} {describe_place("train", step, batch)} ({self._count} so far). '
                       'Look for rows whose labels were all truncated, and prefer bfloat16 to float16.')
            _report(Kind.NONFINITE, message, 'train', step, micro)
