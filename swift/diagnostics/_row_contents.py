# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Records a hash of each row's media, because rows with different images of one size can have the same tokens.

Only the collator sees which media belong to which row. So the hashes are made there, and travel in the batch.
"""
import os
from contextlib import ExitStack
from functools import partial
from typing import Any, List

from ._events import Collate, Inputs, Listener
from ._row_ids import content_hash, unpacked
from ._run import Run
from ._schema import MEDIA_VARIABLE, Kind, Variables
from ._signals import tolerating
from ._tracker import Tracker
from ._trainers import is_proven_trainer

_KEY = 'row_contents'


def collates_rows(trainer: Any) -> bool:
    """Whether each batch is made of encoded rows of the dataset, each on its own, by ms-swift's collator."""
    template = trainer.template
    return (template.task_type in ('causal_lm', 'seq_cls') and template.mode in ('train', 'rlhf')
            and getattr(trainer.data_collator, 'func', None) == template.data_collator)


def _collate_with_contents(collate: Collate, rows: List[Any]) -> Inputs:
    contents = {}
    with tolerating(Exception):  # Without them, a row is known by its tokens alone.
        contents[_KEY] = tuple(map(content_hash, unpacked(rows)))  # First, because collating changes the rows.
    return {**collate(rows), **contents}


class _Contents(Listener):

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker

    def alter_collator(self, collate: Collate) -> Collate:
        return partial(_collate_with_contents, collate)

    def on_batch_fetched(self, inputs: Inputs) -> None:
        if contents := inputs.pop(_KEY, None):
            self._tracker.fetched[-1]['contents'] = list(contents)


def install(run: Run, stack: ExitStack) -> List[Listener]:
    trainer, tracker = run.trainer, run.tracker
    if tracker is None or not tracker.records.path or not trainer.model_meta.is_multimodal:
        return []
    variables = {name: value for name, value in os.environ.items() if MEDIA_VARIABLE.fullmatch(name)}
    tracker.records.write(Kind.VARIABLES, **Variables(variables=variables))  # The hashes depend on them.
    # Another trainer might fetch its batches past us, and hand our key to the model.
    takes_key_out = is_proven_trainer(trainer) and hasattr(trainer, 'get_batch_samples')
    return [_Contents(tracker)] if takes_key_out and collates_rows(trainer) else []
