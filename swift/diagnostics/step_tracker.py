# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
# feature: compatibility
"""The tracker, for programs that put it around a trainer's methods themselves."""
from functools import partial
from typing import Any, Callable, Iterator

from ._events import Events
from ._tracker import Tracker


class StepTracker(Tracker):
    begin_training = Tracker.on_train_begin
    end_backward = Tracker.on_optimizer_begin
    end_step = Tracker.on_step_end

    def note_fallback(self, event: Any) -> None:
        self.on_fallback(event)

    def get_batch_samples(self, method: Callable, batches: Iterator, *args: Any, **kwargs: Any) -> Any:
        from ._wiring import Methods
        self.on_fetch_begin()
        result = method(Methods(self.trainer, Events([self]))._timed_batches(batches), *args, **kwargs)
        self.on_fetch_end()
        return result

    def training_step(self, method: Callable, *args: Any, **kwargs: Any) -> Any:
        self.on_micro_batch_begin({})
        return method(*args, **kwargs)

    def compute_loss(self, method: Callable, *args: Any, **kwargs: Any) -> Any:
        loss = method(*args, **kwargs)
        self.on_loss_end()
        return loss

    def pause(self, phase: str, method: Callable, *args: Any, **kwargs: Any) -> Any:
        from ._wiring import Methods
        return Methods(self.trainer, Events([self]))._pause(phase, partial(method, *args, **kwargs))
