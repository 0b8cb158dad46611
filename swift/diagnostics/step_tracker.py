# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: statistics
"""Follows one rank through the training loop: where it is, on which batch, and where the time goes."""
import psutil
import time
from collections import defaultdict, deque
from typing import Any, Callable, Deque, Dict, Iterator, List, Optional, Set, Tuple

from .batches import sequence_hash
from .device import device_memory
from .messages import never_raises
from .records import RecordWriter

_COUNTS = ('tokens', 'squares', 'padded', 'area', 'sequences', 'len_max', 'new_shapes', 'fallbacks')


class StepTracker:
    """The clock always runs for one `stage`. An exception leaves the stage as it was, which tells where it struck."""

    def __init__(self, trainer: Any, records: RecordWriter, reads_batches: bool) -> None:
        self.trainer, self.records = trainer, records
        self.stage, self.stage_start = 'setup', time.perf_counter()
        self.batch: Dict[str, Any] = {}  # The micro-batch in forward or backward.
        self.on_step: List[Callable[[Dict[str, Any]], None]] = []
        self._seconds: Dict[str, float] = defaultdict(float)
        self._counts = dict.fromkeys(_COUNTS, 0)
        self._fetched: Deque[Optional[Dict[str, Any]]] = deque()
        self._micro = 0
        self._shapes: Set[Tuple[int, ...]] = set()
        self._process = psutil.Process()
        self._read = never_raises(self._describe, 'a batch has no length statistics') if reads_batches else None

    def position(self) -> Dict[str, Any]:
        phase = self.stage if self.stage in ('setup', 'eval', 'save') else 'train'
        step = None if phase == 'setup' else self.trainer.state.global_step + (phase == 'train')
        return {'phase': phase, 'step': step}

    def enter(self, stage: str) -> None:
        now = time.perf_counter()
        self._seconds[self.stage] += now - self.stage_start
        self.stage, self.stage_start = stage, now

    def begin_training(self) -> None:
        self.enter('other')
        self.records.write('phase', **self.position(), max_steps=self.trainer.state.max_steps)

    def get_batch_samples(self, method: Callable, batches: Iterator, *args: Any, **kwargs: Any) -> Any:
        self._fetched.clear()
        self._micro = 0
        result = method(self._timed_batches(batches), *args, **kwargs)
        self.enter('other')
        return result

    def _timed_batches(self, batches: Iterator) -> Iterator:
        while True:
            self.enter('data')
            try:
                batch = next(batches)
            except StopIteration:
                return
            self.enter('sync')  # What follows the last batch is a gather over the ranks.
            # The loader has just waited for the device to take this batch, so reading it back stalls nothing.
            self._fetched.append(self._read and self._read(batch))
            yield batch

    def _describe(self, inputs: Any) -> Dict[str, Any]:
        shape, sequences = self.trainer.template.unpad_batch(inputs)
        lengths, is_new = [len(sequence) for sequence in sequences], shape not in self._shapes
        self._shapes.add(shape)
        counts, squares = self._counts, sum(length * length for length in lengths)
        counts['tokens'] += sum(lengths)
        counts['squares'] += squares
        counts['padded'] += shape[0] * shape[1]
        counts['area'] += squares if self.trainer.template.padding_free else shape[0] * shape[1]**2
        counts['sequences'] += len(lengths)
        counts['len_max'] = max(counts['len_max'], *lengths)
        counts['new_shapes'] += is_new
        return {'shape': shape, 'new_shape': is_new, 'lengths': lengths, 'hashes': list(map(sequence_hash, sequences))}

    def training_step(self, method: Callable, *args: Any, **kwargs: Any) -> Any:
        self.enter('forward')
        self._micro += 1
        description = self._fetched.popleft() if self._fetched else None
        self.batch = {'step': self.trainer.state.global_step + 1, 'micro': self._micro, **(description or {})}
        self.records.write('batch', **self.batch)
        return method(*args, **kwargs)

    def compute_loss(self, method: Callable, *args: Any, **kwargs: Any) -> Any:
        loss = method(*args, **kwargs)
        if self.stage == 'forward':
            self.enter('backward')
        return loss

    def end_backward(self) -> None:
        self.enter('other')
        self.batch = {}

    def pause(self, phase: str, method: Callable, *args: Any, **kwargs: Any) -> Any:
        stage = self.stage
        self.enter(phase)
        self.records.write('phase', **self.position())
        result = method(*args, **kwargs)
        self.enter(stage)
        self.records.write('phase', **self.position())
        return result

    def note_fallback(self, event: Dict[str, Any]) -> None:
        self._counts['fallbacks'] += 1
        self.records.write('fallback', **self.position(), **event)

    def end_step(self) -> None:
        self.end_backward()
        seconds, self._seconds = self._seconds, defaultdict(float)
        step: Dict[str, Any] = {'step': self.trainer.state.global_step, **self._counts}
        self._counts = dict.fromkeys(_COUNTS, 0)
        seconds['compute'] = seconds['forward'] + seconds['backward'] + seconds['other']
        for stage in ('compute', 'forward', 'backward', 'data', 'sync', 'eval', 'save'):
            step[f'{stage}_s'] = round(seconds[stage], 6)
        for listener in self.on_step:
            listener(step)
        if self.records.path:
            memory = {**device_memory(self.trainer.args.device), 'host': self._process.memory_info().rss >> 20}
            self.records.write('step', **step, **{f'{name}_mib': size for name, size in memory.items()})
