"""What is known about a run once its files are read. Diagnosis starts from these types, and from nothing else."""
from __future__ import annotations

import numpy as np
from collections.abc import Mapping
from typing import NamedTuple

from .progress import Progress

# The fields of the schema's `Step` that are kept.
LENGTH_COLUMNS = ('tokens', 'squares', 'padded', 'area')
MEMORY_COLUMNS = ('host_mib', 'reserved_mib', 'outside_mib')
COLUMNS = ('step', *LENGTH_COLUMNS, 'new_shapes', 'sequences', 'len_max', 'compute_s', 'backward_s', 'data_s', 'sync_s',
           'eval_s', 'save_s', *MEMORY_COLUMNS)
# What a replay rebuilds of a micro-batch. The names mean what they mean in a step.
REPLAYED_COLUMNS = ('step', 'rank', 'micro', *LENGTH_COLUMNS, 'new_shapes', 'sequences', 'len_max')


class Origin(NamedTuple):
    names: tuple[str, ...] = ()  # what the run is called: its folders, else its logs, else its record files
    folders: tuple[str, ...] = ()


class Arguments(NamedTuple):
    """Of `args.json`. One that is not known has ms-swift's default."""
    dataset_shuffle: bool = True
    train_dataloader_shuffle: bool = True
    streaming: bool = False
    attn_impl: str = ''


class Place(NamedTuple):
    step: int | None = None  # in progress; in evaluation or saving, just finished
    phase: str | None = None  # setup | train | eval | save
    micro: int | None = None


class Recovery(NamedTuple):
    """A failed cuDNN call that another kernel redid."""
    rank: int
    step: int | None
    phase: str | None = None


class RecordedSteps(NamedTuple):
    """One rank's steps, over all its attempts."""
    rank: int
    table: np.ndarray  # [step, COLUMNS]
    first_steps: tuple[int, ...]  # of each attempt
    recoveries: tuple[Recovery, ...]
    guard_is_auto: bool

    def column(self, name: str) -> np.ndarray:
        return self.table[:, COLUMNS.index(name)]


class RecordedError(NamedTuple):
    line: str  # as the last line of a traceback has it
    frames: tuple[str, ...]  # the innermost last
    place: Place
    stage: str | None


class NonfiniteLosses(NamedTuple):
    first: Place
    value: str  # of the first
    micro_batches: int


class Attempt(NamedTuple):
    """How far one call of `train()` came on one rank."""
    place: Place
    max_steps: int | None
    ended: bool
    alive: bool
    error: RecordedError | None
    nonfinite: NonfiniteLosses | None
    stall_stacks: str | None  # of a stall that has not ended
    last_stack: str  # what a crash or a signal left, if anything
    unwatched_signals: tuple[str, ...]  # these leave no stack
    cpu_reason: str | None  # why it trains on the CPU unasked


class MicroBatch(NamedTuple):
    micro: int
    lengths: tuple[int, ...]
    new_shape: bool


class RankFacts(NamedTuple):
    number: int
    world_size: int
    steps: RecordedSteps
    attempt: Attempt  # the last
    batches: Mapping[int, tuple[MicroBatch, ...]]  # by step, of each step at which something happened to this rank


class LoggedSteps(NamedTuple):
    bars: Progress
    metrics: Progress
    evaluations: Mapping[int, float]  # after which step: seconds
    guard_is_auto: bool


class LoggedError(NamedTuple):
    """A line that has one of the signs that were looked for, and is not known to be harmless."""
    sign: str  # the pattern
    matched: str
    line: str
    rank: int | None
    frames: str  # of its traceback, if it has one
    stands_alone: bool  # no words stand before it on its line


class LoggedStall(NamedTuple):
    rank: int
    stacks: str


class LoggedNonfinite(NamedTuple):
    """The patch's first message about a loss that is not finite."""
    line: str
    rank: int
    place: Place


class BadMetrics(NamedTuple):
    """The metric lines at the end of a log whose loss or gradient norm is not finite, or has vanished."""
    weight: int  # one for each line, and `NONFINITE_LOSS_WEIGHT` if its loss is not finite
    first_step: int | None
    first_line: str
    first_loss_is_sound: bool


# A bad gradient norm now and then is normal under float16. A bad loss never is, so one counts as several.
NONFINITE_LOSS_WEIGHT = 3


class Collective(NamedTuple):
    """An operation that NCCL's watchdog names."""
    number: int
    operation: str
    size: int


class LogFacts(NamedTuple):
    name: str
    steps: LoggedSteps
    step: int | None  # the last one known to be finished
    total: int | None
    finished: bool
    returned_at: int | None  # ms-swift ends `logging.jsonl` with this step, after an exception too
    evaluating: bool
    errors: tuple[LoggedError, ...]  # in their order, since the last steps
    stops: Mapping[int, Place]  # by rank: where the patch says that an exception struck
    stalls: tuple[LoggedStall, ...]  # that have not ended
    collectives: frozenset[Collective]
    nonfinite: LoggedNonfinite | None
    bad_metrics: BadMetrics | None
    recovery: Recovery | None  # the first
    cpu_reason: str | None  # the line that shows it training on the CPU unasked
    warns_of_kernel_version: bool
    uses_other_attention: bool  # than torch's SDPA


class ReplayedBatches(NamedTuple):
    """The micro-batches of a run without records, rebuilt from its arguments and checked against its log."""
    table: np.ndarray  # of whole numbers: [micro-batch, REPLAYED_COLUMNS]
    logging_steps: int  # A failure that is placed by metric lines alone is within this many steps.
    group_size: int = 1  # So many ranks share a micro-batch, which has the number of the first.

    def column(self, name: str) -> np.ndarray:
        return self.table[:, REPLAYED_COLUMNS.index(name)]


class RunFacts(NamedTuple):
    origin: Origin = Origin()
    arguments: Arguments = Arguments()
    ranks: tuple[RankFacts, ...] = ()
    logs: tuple[LogFacts, ...] = ()
    replayed: ReplayedBatches | None = None
