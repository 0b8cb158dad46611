"""How runs fail: one row for each way, with its signs, what it means and what helps.

The order is the order of blame: causes come before the echoes that they raise on other ranks.
"""
from __future__ import annotations

import re
from dataclasses import dataclass

SAME_STEP = 'If it dies at the same step each time: the seed fixes the data order, so the same rows come at that step.'
ROWS = 'Look at the rows of that step with `swift-doctor rows`, which can also skip them (needs a patched run).'
_LONG_BATCHES = (
    'group_by_length does not put all long rows first: it sorts within groups of up to 50 batches, so long '
    'batches keep coming back, and only rank 0 starts with the longest, before the optimizer has state.')
_SHORTER = 'Lower `--max_length 4096` or `--max_pixels 1003520`, or use `--per_device_train_batch_size 1`.'
_OUT_OF_MEMORY = (r'out of memory\. Tried to allocate', r'CUDA error: out of memory', r'OutOfMemoryError: ')
_CUDNN_MEANS = (
    'cuDNN builds a plan for each new attention shape and keeps it, outside the memory that torch counts. A '
    'new shape on a full card is the usual reason; shape bugs and a dead CUDA context give the same words.')
_CUDNN_HELPS = ('Run `swift-doctor apply` and resume: it avoids the plans and redoes a failed call on another kernel. '
                'Already patched? Set SWIFT_SDPA_GUARD=no_cudnn.', 'Or pass `--attn_impl flash_attn`.',
                'Or set TORCH_CUDNN_SDPA_DEPRIORITIZED=1 (torch 2.10 on) or TORCH_CUDNN_SDPA_PREFERRED=0 (2.9).')
_NATIVE_HELPS = (ROWS, 'Check that torch, the driver and compiled extensions were built for each other.')


@dataclass(frozen=True)
class Kind:
    name: str | None  # the `kind` in the JSON
    headline: str
    meaning: str
    remedies: tuple[str, ...]
    signs: tuple[str, ...] = ()  # each starts with a literal, which keeps the search fast
    frames: str = ''  # must also match the innermost frames
    names_rank: bool = True  # False where the rank that shows the sign is a victim


def _exit_code(codes: str) -> tuple[str, str]:
    return rf'failed \(exitcode: (?:{codes})\) local_rank', rf'exits with return code = (?:{codes})\b'


CUDNN = Kind('cudnn_sdpa', 'cuDNN attention failed', _CUDNN_MEANS, _CUDNN_HELPS,
             (r'mha_graph(?:->|\.)\w+\(', r'cuDNN (?:SDPA|attention|Frontend error)', r'cudnn[/\\]MHA\.cpp'))
CUDNN_IN_ATTENTION = Kind('cudnn_sdpa', CUDNN.headline, _CUDNN_MEANS, _CUDNN_HELPS, ('cuDNN error: ', ),
                          'scaled_dot_product_attention')
OFFLOAD = Kind(
    'activation_offload', 'copying activations to the host failed',
    'The error comes from activation offloading. Its cause is unproven; very long batches are suspected. ' + SAME_STEP,
    ('Turn activation offloading (unsloth-style checkpointing included) off.', _SHORTER),
    ('CUDA error: invalid argument', ), r'''\.to\(['"]cpu['"], non_blocking''')
OOM_IN_LOGITS = Kind('gpu_oom', 'the GPU ran out of memory in the loss',
                     'The logits take tokens x vocabulary in float32, so one long batch is enough. ' + _LONG_BATCHES,
                     ('Pass `--use_liger_kernel true`, which never builds the full logits.',
                      'Or `--use_logits_to_keep true`.', _SHORTER), _OUT_OF_MEMORY,
                     r'cross_entropy|logits\.float\(\)|lm_head|log_softmax')
OOM_IN_ATTENTION = Kind('gpu_oom', 'the GPU ran out of memory in attention',
                        'Masks and unfused attention grow with the square of the length. ' + _LONG_BATCHES,
                        ('Pass `--attn_impl flash_attn`.', _SHORTER), _OUT_OF_MEMORY, 'attention|attn')
OOM = Kind('gpu_oom', 'the GPU ran out of memory', _LONG_BATCHES,
           (_SHORTER, 'Pass `--use_liger_kernel true`, or shard with `--deepspeed zero3`.'), _OUT_OF_MEMORY)
LOSS_SCALE = Kind('nan', 'float16 overflowed until the loss scale ran out',
                  'The gradients were not finite at any scale.',
                  ('Train in `--torch_dtype bfloat16`.', 'Lower `--learning_rate 1e-5`.'),
                  ('loss scale already at minimum', ))
SEGFAULT = Kind('exception', 'native code crashed (segmentation fault or the like)',
                'A compiled library crashed, so Python raised nothing. ' + SAME_STEP, _NATIVE_HELPS,
                (r'Fatal Python error: (?:Segmentation|Bus|Floating|Illegal)', *_exit_code('-11|-7|-8|-4')))
STALL = Kind('stall', 'the run stopped making progress',
             'The rank at fault is the one that is not waiting for the others.',
             ('Read the stacks of that rank, in the console or in its records.', ROWS,
              'For a hang in the loader, `--dataloader_num_workers 0` shows the stack of the decoder.'))
DATALOADER = Kind(
    'dataloader', 'a data loader worker died', 'A decoder crashed in it, or the host ran out of memory or of /dev/shm.',
    ('Pass `--dataloader_num_workers 0` to see the real error.', 'Try another image, audio or video decoder.'),
    (r'DataLoader worker \(pid[^\n]{0,80}?(?:killed by signal|exited unexpectedly)', ))
EXCEPTION = Kind('exception', 'an error was raised', SAME_STEP,
                 (ROWS, 'Pass `--strict true` to stop at a bad row while the dataset is prepared.'),
                 (r'Error: ', r'Exception: ', r'Error\n'))
KILLED = Kind(
    'killed', 'a process was killed (SIGKILL)',
    'It left no error of its own. The usual reason is host memory, which only the kernel log proves. Errors on other '
    'ranks are echoes.', ('Look for the OOM killer: `dmesg -T | grep -i kill`, or in the scheduler\'s report.',
                          'Use less host memory: `--dataloader_num_workers 0`, or `--streaming true`.'),
    _exit_code('-9'))
SIGNAL = Kind(
    'signal',
    'the run was stopped from outside',
    'A closed terminal, Ctrl-C or a scheduler sent it a signal.',
    ('Start it under tmux or setsid; nohup is not enough for torchrun.',
     'Go on with `--resume_from_checkpoint CHECKPOINT`.'),
    (r'Received (?:\d+|Signals\.\w+) death signal', r'SignalException: ', r'KeyboardInterrupt\b',
     *_exit_code('-15|-2|-1')),
    names_rank=False)
TIMEOUT = Kind(
    'collective_timeout',
    'ranks waited for each other until they timed out',
    'The ranks that report it are the ones waiting. A longer timeout does not help.',
    ('Run `swift-doctor apply`: a patched run writes the stacks of the rank that hangs.',
     'Look for ranks that take different paths: mixed text and image rows, or idle MoE experts.'),
    (r'Watchdog caught collective operation timeout', r'Timed out waiting \d+ms for'),
    names_rank=False)
ABORT = Kind(
    'exception',
    'native code aborted the process (SIGABRT)',
    'The console has its reason; NCCL does this on a timeout.',
    _NATIVE_HELPS, (r'Fatal Python error: Aborted', *_exit_code('-6')),
    names_rank=False)
PEER_LOST = Kind(
    'peer_lost',
    'another rank went away',
    'The ranks seen here are victims, whichever torchrun calls the root cause: it knows only its own node. '
    + SAME_STEP, ('Give `swift-doctor explain` the logs or run folders of the other nodes too.', ROWS),
    (r'Connection (?:closed|reset) by peer', r'ncclRemoteError', r'remote process exited',
     r'NCCL communicator was aborted'),
    r'(?i)gloo|nccl|c10d|distributed|backward|\A\Z',
    names_rank=False)
EXITED = Kind('exception', 'a process exited with an error that this log does not show',
              'Its traceback is further up, or elsewhere.', ('Give `swift-doctor explain` the whole log.', ),
              _exit_code(r'[1-9]\d*'))
RAISED = Kind(
    None, 'training ended early, by an error that this folder does not hold', 'Stock ms-swift keeps no errors.',
    ('Give `swift-doctor explain` the console log too.', 'Run `swift-doctor apply`, so that the next run records it.'))
NAN = Kind(
    'nan', 'the loss or its gradients were not finite',
    'The logged loss is an average that hides this, and the gradients of such a step are dropped or spoil the weights.',
    ('Look for rows whose labels were all truncated. ' + ROWS, 'Train in `--torch_dtype bfloat16`, not float16.'))
CPU_FALLBACK = Kind(
    'cpu_fallback',
    'it is training on the CPU',
    'torch could not use the GPU, so a step takes so long that the run looks hung.',
    ('Install a torch build that fits the driver, or update the driver; `torch.cuda.is_available()` must be True.',
     'Pass `--use_cpu true` if the CPU is meant.'),
    names_rank=False)

KINDS = (CUDNN, CUDNN_IN_ATTENTION, OFFLOAD, OOM_IN_LOGITS, OOM_IN_ATTENTION, OOM, LOSS_SCALE, SEGFAULT, EXCEPTION,
         STALL, DATALOADER, KILLED, SIGNAL, TIMEOUT, ABORT, PEER_LOST, EXITED, RAISED, NAN, CPU_FALLBACK)


def classify(message: str, innermost_frames: str) -> Kind:
    """Any error that is nothing more specific is an `EXCEPTION`."""
    for kind in KINDS:
        if kind is not EXCEPTION and any(re.search(sign, message) for sign in kind.signs):
            if re.search(kind.frames, innermost_frames) or kind is PEER_LOST and re.search(kind.frames, message):
                return kind
    return EXCEPTION
