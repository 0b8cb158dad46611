"""How runs fail: one row for each cause, with its signs, what it means and what helps.

The order of the rows is the order of blame: causes come before the echoes that they raise on other ranks. A new cause
is a new row, at its rank, and its sentences in the catalogue. `_clues.Cause` describes the columns.
"""
from __future__ import annotations

import shlex

from swift_patch.diagnostics._schema import CUDNN_ATTENTION_ERRORS, CUDNN_ERROR
from . import _details
from ._clues import Cause, Sentence, Situation
from ._findings import Certainty, Figure
from ._stalls import blame_stall


def _after_setup(situation: Situation) -> bool:
    """Before the first step, no row can be at fault."""
    return situation.phase != 'setup'


def _rows_are_recorded(situation: Situation) -> bool:
    return _after_setup(situation) and situation.has_records


def _rows_are_not_recorded(situation: Situation) -> bool:
    return _after_setup(situation) and not situation.has_records


def _run_to_paste(situation: Situation) -> dict[str, Figure]:
    return {'run': shlex.join(situation.folders) or 'RUN'}


def _exit_code(codes: str) -> tuple[str, str]:
    """As torchrun and DeepSpeed's launcher report it."""
    return rf'failed \(exitcode: (?:{codes})\) local_rank', rf'exits with return code = (?:{codes})\b'


_OUT_OF_MEMORY = (r'out of memory\. Tried to allocate', r'CUDA error: out of memory', r'OutOfMemoryError: ')
_SAME_STEP = Sentence('meaning.same_step', when=_after_setup)
_LONG_BATCHES = Sentence('meaning.long_batches')
_SHORTER_BATCHES = Sentence('remedy.shorter_batches')
_LOOK_AT_ROWS = (
    Sentence('remedy.rows', when=_rows_are_not_recorded),
    Sentence('remedy.recorded_rows', when=_rows_are_recorded, figures=_run_to_paste),
)
_AVOID_CUDNN = (
    Sentence('remedy.patch_for_cudnn'),
    Sentence('remedy.or_flash_attention'),
    Sentence('remedy.or_demote_cudnn'),
)

CUDNN = Cause(
    code='cudnn',
    kind='cudnn_sdpa',
    signs=CUDNN_ATTENTION_ERRORS,
    comes_from_new_shapes=True,
    meaning=(Sentence('meaning.cudnn'), ),
    remedies=_AVOID_CUDNN,
)
CUDNN_IN_ATTENTION = Cause(
    code='cudnn_in_attention',
    kind='cudnn_sdpa',
    signs=(CUDNN_ERROR, ),
    frames='scaled_dot_product_attention',
    comes_from_new_shapes=True,
    meaning=(Sentence('meaning.cudnn'), ),
    remedies=_AVOID_CUDNN,
)
OFFLOAD = Cause(
    code='offload',
    kind='activation_offload',
    signs=('CUDA error: invalid argument', ),
    frames=r'''\.to\(['"]cpu['"], non_blocking''',
    meaning=(Sentence('meaning.offload'), _SAME_STEP),
    remedies=(Sentence('remedy.no_offload'), _SHORTER_BATCHES),
)
OOM_IN_LOGITS = Cause(
    code='oom_in_logits',
    kind='gpu_oom',
    signs=_OUT_OF_MEMORY,
    frames=r'cross_entropy|logits\.float\(\)|lm_head|log_softmax',
    detail=_details.fragmentation,
    meaning=(Sentence('meaning.oom_in_logits'), _LONG_BATCHES),
    remedies=(Sentence('remedy.liger'), Sentence('remedy.or_logits_to_keep'), _SHORTER_BATCHES),
)
OOM_IN_ATTENTION = Cause(
    code='oom_in_attention',
    kind='gpu_oom',
    signs=_OUT_OF_MEMORY,
    frames='attention|attn',
    detail=_details.fragmentation,
    meaning=(Sentence('meaning.oom_in_attention'), _LONG_BATCHES),
    remedies=(Sentence('remedy.flash_attention'), _SHORTER_BATCHES),
)
OOM = Cause(
    code='oom',
    kind='gpu_oom',
    signs=_OUT_OF_MEMORY,
    detail=_details.fragmentation,
    meaning=(_LONG_BATCHES, ),
    remedies=(_SHORTER_BATCHES, Sentence('remedy.liger_or_shard')),
)
LOSS_SCALE = Cause(
    code='loss_scale',
    kind='nan',
    signs=('loss scale already at minimum', ),
    meaning=(Sentence('meaning.loss_scale'), ),
    remedies=(Sentence('remedy.bfloat16'), Sentence('remedy.lower_learning_rate')),
)
SEGFAULT = Cause(
    code='segfault',
    kind='exception',
    signs=(r'Fatal Python error: (?:Segmentation|Bus|Floating|Illegal)', *_exit_code('-11|-7|-8|-4')),
    meaning=(Sentence('meaning.segfault'), _SAME_STEP),
    remedies=(*_LOOK_AT_ROWS, Sentence('remedy.matching_builds')),
)
EXCEPTION = Cause(
    code='exception',
    kind='exception',
    signs=(r'Error: ', r'Exception: ', r'Error\n'),
    is_catch_all=True,
    meaning=(_SAME_STEP, ),
    remedies=(*_LOOK_AT_ROWS, Sentence('remedy.strict')),
)
STALL = Cause(
    code='stall',
    kind='stall',
    blame=blame_stall,
    meaning=(Sentence('meaning.stall'), ),
    remedies=(Sentence('remedy.read_stacks'), *_LOOK_AT_ROWS, Sentence('remedy.no_workers_for_stack')),
)
DATALOADER = Cause(
    code='dataloader',
    kind='dataloader',
    signs=(r'DataLoader worker \(pid[^\n]{0,80}?(?:killed by signal|exited unexpectedly)', ),
    meaning=(Sentence('meaning.dataloader'), ),
    remedies=(Sentence('remedy.no_workers_for_error'), Sentence('remedy.other_decoder')),
)
KILLED = Cause(
    code='killed',
    kind='killed',
    signs=_exit_code('-9'),
    meaning=(Sentence('meaning.killed'), ),
    remedies=(Sentence('remedy.oom_killer'), Sentence('remedy.less_host_memory')),
)
SILENT_END = Cause(
    code='silent_end',
    kind=None,
    certainty=Certainty.UNKNOWN,
    meaning=(Sentence('meaning.silent_end'), ),
    remedies=(Sentence('remedy.console_log'), ),
)
SIGNAL = Cause(
    code='signal',
    kind='signal',
    signs=(
        r'Received (?:\d+|Signals\.\w+) death signal',
        r'SignalException: ',
        r'KeyboardInterrupt\b',
        *_exit_code('-15|-2|-1'),
    ),
    names_rank=False,
    meaning=(Sentence('meaning.signal'), ),
    remedies=(Sentence('remedy.detach'), Sentence('remedy.resume')),
)
TIMEOUT = Cause(
    code='timeout',
    kind='collective_timeout',
    signs=(r'Watchdog caught collective operation timeout', r'Timed out waiting \d+ms for'),
    names_rank=False,
    detail=_details.diverged_ranks,
    meaning=(Sentence('meaning.timeout'), ),
    remedies=(Sentence('remedy.patch_for_stacks'), Sentence('remedy.different_paths')),
)
ABORT = Cause(
    code='abort',
    kind='exception',
    signs=(r'Fatal Python error: Aborted', *_exit_code('-6')),
    names_rank=False,
    meaning=(Sentence('meaning.abort'), ),
    remedies=(*_LOOK_AT_ROWS, Sentence('remedy.matching_builds')),
)
PEER_LOST = Cause(
    code='peer_lost',
    kind='peer_lost',
    signs=(
        r'Connection (?:closed|reset) by peer',
        r'ncclRemoteError',
        r'remote process exited',
        r'NCCL communicator was aborted',
    ),
    frames=r'(?i)gloo|nccl|c10d|distributed|backward|\A\Z',  # or no frames at all; a download loses its peer too
    frames_may_be_in_message=True,
    names_rank=False,
    meaning=(Sentence('meaning.peer_lost'), _SAME_STEP),
    remedies=(Sentence('remedy.other_nodes'), *_LOOK_AT_ROWS),
)
EXITED = Cause(
    code='exited',
    kind='exception',
    signs=_exit_code(r'[1-9]\d*'),
    meaning=(Sentence('meaning.exited'), ),
    remedies=(Sentence('remedy.whole_log'), ),
)
RAISED = Cause(
    code='raised',
    kind=None,
    certainty=Certainty.UNKNOWN,
    is_refuted_by_end=True,
    meaning=(Sentence('meaning.raised'), ),
    remedies=(Sentence('remedy.console_log'), Sentence('remedy.patch_for_errors')),
)
NAN = Cause(
    code='nan',
    kind='nan',
    ends_run=False,
    spreads=True,
    note_otherwise=_details.earlier_nan,
    meaning=(Sentence('meaning.nan'), ),
    remedies=(
        Sentence('remedy.unlabelled_rows', when=_rows_are_not_recorded),
        Sentence('remedy.recorded_unlabelled_rows', when=_rows_are_recorded, figures=_run_to_paste),
        Sentence('remedy.bfloat16_not_float16'),
    ),
)
CPU_FALLBACK = Cause(
    code='cpu_fallback',
    kind='cpu_fallback',
    names_rank=False,
    ends_run=False,
    is_refuted_by_end=True,
    looks_like_hang=True,
    note_as_failure=_details.harmless_kernel_warning,
    note_otherwise=_details.trained_on_cpu,
    meaning=(Sentence('meaning.cpu_fallback'), ),
    remedies=(Sentence('remedy.matching_torch'), Sentence('remedy.use_cpu')),
)
