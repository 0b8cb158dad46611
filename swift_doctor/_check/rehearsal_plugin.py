"""Runs inside each rank of a rehearsal, as a plugin of ms-swift. It is copied beside `plan.json`, and stands alone.

Every rank trains on the same micro-batches. They come round again until each has run after a real optimizer step,
because only then the optimizer has its state. Under float16 the first steps may be skipped.
"""
from __future__ import annotations

import json
import psutil
import resource
import sys
import torch
from collections.abc import Sequence
from pathlib import Path
from transformers import TrainerCallback
from typing import Any

from swift.arguments import SftArguments
from swift.dataloader import DataLoaderShard
from swift.pipelines import SwiftSft

_FOLDER = Path(__file__).parent
_MOST_SKIPPED_STEPS = 20  # float16 halves its loss scale at each, so it has found one by then.
_DEEPSPEED_REPORTERS = ('tensorboard', 'wandb', 'comet', 'csv_monitor', 'flops_profiler')


class _Rehearsal(TrainerCallback):

    def __init__(self, trainer: Any, plan: dict[str, Any]) -> None:
        self._trainer, self._plan = trainer, plan
        self._round = len(plan['slots']) // trainer.args.gradient_accumulation_steps  # in steps
        self._first_real_step: int | None = None
        self._micro_batches = 0
        self._progress = _FOLDER / f'progress{trainer.args.process_index}.jsonl'

    def install(self) -> None:
        trainer, plan, args = self._trainer, self._plan, self._trainer.args
        rows = _unpacked(trainer.train_dataset)
        if len(rows) != plan['rows']:
            raise ValueError(f'The run has {len(rows)} rows, and the check had {plan["rows"]}: the dataset has changed')
        args.max_steps, args.max_epochs, args.resume_from_checkpoint = _MOST_SKIPPED_STEPS + self._round, None, None
        args.save_strategy = type(args.save_strategy)('no')  # `best` would save whatever a callback says.
        batches = [positions for _, positions in plan['slots']] * (args.max_steps // self._round + 1)
        trainer.get_train_dataloader = lambda *_, **__: self._loader(rows, batches)
        trainer.get_eval_dataloader = lambda *_, **__: self._loader(
            _unpacked(trainer.eval_dataset), [plan['evaluation']])
        trainer.add_callback(self)  # A wrapper around its steps would be foreign code, for which the patch steps aside.

    def note(self, at: str, batch: str | None = None) -> None:
        """Before each part, since one that is killed writes nothing afterwards."""
        event = dict(at=at, batch=batch, step=self._trainer.state.global_step, memory=self._memory())
        with self._progress.open('a') as file:
            file.write(json.dumps({**event, 'optimizer_stepped': self._first_real_step is not None}) + '\n')

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self._note_micro_batch()

    def on_substep_end(self, *_: Any, **__: Any) -> None:
        self._note_micro_batch()

    def on_pre_optimizer_step(self, *_: Any, **__: Any) -> None:
        self.note('between')

    def on_step_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        if self._first_real_step is None and not self._trainer.accelerator.optimizer_step_was_skipped:
            self._first_real_step = state.global_step
        is_last = state.global_step >= min(args.max_steps, (self._first_real_step or args.max_steps) + self._round)
        control.should_training_stop, control.should_save = is_last, False
        control.should_evaluate = is_last and bool(self._plan['evaluation'])
        if control.should_evaluate:
            self.note('evaluation')

    def on_epoch_end(self, args: Any, state: Any, control: Any, **others: Any) -> None:
        control.should_save = control.should_evaluate = False

    def _note_micro_batch(self) -> None:
        self.note('batch', self._plan['slots'][self._micro_batches % len(self._plan['slots'])][0])
        self._micro_batches += 1

    def _loader(self, rows: Any, batches: Sequence[Sequence[int]]) -> Any:
        trainer, workers = self._trainer, self._trainer.args.dataloader_num_workers
        return DataLoaderShard(
            rows,
            device=trainer.accelerator.device,
            batch_sampler=batches,
            collate_fn=trainer.data_collator,
            num_workers=workers,
            pin_memory=trainer.args.dataloader_pin_memory,
            multiprocessing_context=getattr(trainer.args, 'dataloader_multiprocessing_context', None)
            if workers else None)

    def _memory(self) -> dict[str, Any]:
        """A model that is spread over several devices counts with the fullest."""
        args = self._trainer.args
        devices = getattr(torch, args.device.type)
        if hasattr(devices, 'max_memory_reserved'):
            peak, number = max((devices.max_memory_reserved(each), each) for each in range(devices.device_count()))
            total = devices.get_device_properties(number).total_memory
        else:
            unit = 1 if sys.platform == 'darwin' else 1024
            peak, total = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit, psutil.virtual_memory().total
        return dict(rank=args.process_index, device=args.device.type, peak_mib=peak >> 20, total_mib=total >> 20)


def _unpacked(dataset: Any) -> Any:
    """The plan names rows. The collator puts them end to end, as it does with the rows of packs."""
    return dataset.dataset if hasattr(dataset, 'packed_idx') else dataset


def _install() -> None:
    train, init_deepspeed = SwiftSft.train, SftArguments._init_deepspeed

    def rehearse(pipeline: Any, trainer: Any) -> Any:
        rehearsal = _Rehearsal(trainer, json.loads((_FOLDER / 'plan.json').read_bytes()))
        rehearsal.install()
        pipeline.args.resume_from_checkpoint = None
        result = train(pipeline, trainer)
        rehearsal.note('end')
        return result

    def without_reporters(arguments: Any) -> None:
        init_deepspeed(arguments)
        for name in _DEEPSPEED_REPORTERS if isinstance(arguments.deepspeed, dict) else ():
            arguments.deepspeed.pop(name, None)

    SwiftSft.train, SftArguments._init_deepspeed = rehearse, without_reporters


if (_FOLDER / 'plan.json').exists():
    _install()
