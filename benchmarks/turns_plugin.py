"""For `benchmarks.step_by_step`: after each step, the run sends its peak MB, and waits for its next turn."""
from __future__ import annotations

import os
import resource
from multiprocessing.connection import Connection
from transformers.trainer_callback import CallbackHandler
from typing import Any

_benchmark = Connection(int(os.environ['BENCHMARK_PIPE']))
_on_step_end = CallbackHandler.on_step_end


def _wait_after_the_step(*args: Any, **kwargs: Any) -> Any:
    control = _on_step_end(*args, **kwargs)
    _benchmark.send(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6)
    _benchmark.recv()
    return control


setattr(CallbackHandler, 'on_step_end', _wait_after_the_step)
