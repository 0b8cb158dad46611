# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: incidents
"""Leaves out the rows in the file SWIFT_SKIP_ROWS, while every other row comes at the step it would have.

The file is `{"format": 1, "rows": [{"hashes": [...]}]}`, with a row's hashes as diagnostics/rank<N>.jsonl gives them.
"""
import copy
import json
import os
import re
import torch
from contextlib import ExitStack
from functools import partial
from typing import Any, Callable, Dict, Iterator, List, Set, Tuple

from .batches import row_sequences, sequence_hash
from .hooks import train_hook, wrap_method
from .messages import logger, warn


def read_skip_file(path: str) -> Set[Tuple[str, ...]]:
    try:
        with open(path, 'rb') as file:
            content = json.load(file)
        if content['format'] != 1:
            raise ValueError(f'it has format {content["format"]!r}, and this release reads format 1')
        rows = {tuple(row['hashes']) for row in content['rows']}
        if not all(row and all(re.fullmatch('[0-9a-f]{16}', value) for value in row) for row in rows):
            raise ValueError('each row needs "hashes", a list of 16 hexadecimal digits each')
        return rows
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise ValueError(f'SWIFT_SKIP_ROWS={path} is not a usable skip file: {type(error).__name__}: {error}') from None


def _collate_without(skipped: Set[Tuple[str, ...]], template: Any, collate: Callable, rows: List[Any]) -> Any:
    """Runs in the loader's workers. A batch left empty gets a stand-in row, because every rank must make the step."""
    rows = sum(rows, []) if isinstance(rows[0], list) else rows  # packing
    names = [tuple(map(sequence_hash, row_sequences(row, template.mode))) for row in rows]
    kept = [row for row, name in zip(rows, names) if name not in skipped]
    if len(kept) == len(rows):
        return collate(rows)
    stand_in: Dict[str, Any] = {'messages': [{'role': 'user', 'content': 'a'}, {'role': 'assistant', 'content': 'b'}]}
    if template.mode == 'rlhf':
        stand_in['rejected_response'] = 'c'
    label = {'labels': copy.copy(rows[0]['labels'])} if template.task_type == 'seq_cls' and 'labels' in rows[0] else {}
    batch = collate(kept or [{**template.encode(stand_in, return_length=True), **label}])
    return {**batch, 'skipped_rows': {'rows': [name for name in names if name in skipped], 'stand_in': not kept}}


class RowSkipper:

    def __init__(self, trainer: Any, rows: Set[Tuple[str, ...]]) -> None:
        self._trainer, self._rows = trainer, rows
        self._stand_ins: Dict[int, Any] = {}  # id(batch): its labels
        self._weightless = False

    def get_train_dataloader(self, method: Callable, *args: Any, **kwargs: Any) -> Any:
        collate = self._trainer.data_collator  # Evaluation keeps this one.
        self._trainer.data_collator = partial(_collate_without, self._rows, self._trainer.template, collate)
        try:
            return method(*args, **kwargs)
        finally:
            self._trainer.data_collator = collate

    def get_batch_samples(self, method: Callable, batches: Iterator, *args: Any, **kwargs: Any) -> Any:
        self._stand_ins.clear()
        samples, count = method(map(self._receive, enumerate(batches, 1)), *args, **kwargs)
        for batch in samples:
            if self._stand_ins.get(id(batch)) is not None:
                batch['labels'] = self._stand_ins[id(batch)]
        return samples, count.clamp(min=1) if torch.is_tensor(count) else count

    def _receive(self, numbered: Tuple[int, Dict[str, Any]]) -> Dict[str, Any]:
        (micro, batch), step = numbered, self._trainer.state.global_step + 1
        if skipped := batch.pop('skipped_rows', None):
            for row in skipped['rows']:
                warn(f'skipped row {"+".join(row)} at step {step}, micro-batch {micro} (SWIFT_SKIP_ROWS)')
            if self._trainer.step_tracker is not None:
                self._trainer.step_tracker.records.write('skip', step=step, micro=micro, **skipped)
            if skipped['stand_in']:
                self._stand_ins[id(batch)] = batch.get('labels')
                if 'labels' in batch:  # Hidden while the step's labels are counted, or the other rows would weigh less.
                    batch['labels'] = torch.full_like(batch['labels'], -100)
        return batch

    def training_step(self, method: Callable, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        self._weightless = id(inputs) in self._stand_ins
        return method(model, inputs, *args, **kwargs)

    def compute_loss(self, method: Callable, *args: Any, **kwargs: Any) -> Any:
        weightless, self._weightless = self._weightless, False
        return method(*args, **kwargs) * 0 if weightless else method(*args, **kwargs)


def _install(trainer: Any, stack: ExitStack) -> None:
    if not (path := os.environ.get('SWIFT_SKIP_ROWS')):
        return
    rows, template = read_skip_file(path), trainer.template
    if (template.task_type not in ('causal_lm', 'seq_cls') or template.mode not in ('train', 'rlhf')
            or getattr(trainer.data_collator, 'func', None) != template.data_collator):
        raise ValueError(f'SWIFT_SKIP_ROWS cannot work with {type(trainer).__name__} on a {template.task_type} task: '
                         'its batches are not made of dataset rows alone. Remove the rows from the dataset instead.')
    skipper = RowSkipper(trainer, rows)
    for name in ('get_train_dataloader', 'get_batch_samples', 'training_step', 'compute_loss'):
        wrap_method(stack, trainer, name, getattr(skipper, name))
    logger.info(f'Skipping the {len(rows)} row(s) in {path} wherever they come.')


with_row_skipping = train_hook(_install, required=True)
