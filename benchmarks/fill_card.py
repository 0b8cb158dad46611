"""An ms-swift plugin: fills the card with ordinary allocations before step FILL_CARD_AT."""
import os
from contextlib import ExitStack
from transformers import Trainer
from typing import Any

from examples.gpu_check import Bench

_training_step, _ballast = Trainer.training_step, ExitStack()


def training_step(self: Any, *args: Any, **kwargs: Any) -> Any:
    if self.state.global_step + 1 == int(os.environ['FILL_CARD_AT']):
        _ballast.enter_context(Bench().full_card())
    return _training_step(self, *args, **kwargs)


Trainer.training_step = training_step
