"""For `--external_plugins`: after each step, the run waits until `benchmarks.step_by_step` gives it the next turn."""
from __future__ import annotations

import os
from multiprocessing.connection import Connection
from transformers.trainer_callback import CallbackHandler
from typing import Any

_benchmark = Connection(int(os.environ['BENCHMARK_PIPE']))
_on_step_end = CallbackHandler.on_step_end


def _wait_after_the_step(*args: Any, **kwargs: Any) -> Any:
    control = _on_step_end(*args, **kwargs)
    _benchmark.send('done')
    _benchmark.recv()
    return control


setattr(CallbackHandler, 'on_step_end', _wait_after_the_step)
