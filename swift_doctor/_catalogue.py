"""Every sentence and label of `explain` and of the readers in `runs`, by its code.

Placeholders have names, so that another language may order them freely. Such a language is one more table with the
same codes and placeholders, for `say` to choose. No code may look at what `say` returns.
"""
from __future__ import annotations

ENGLISH = {
    # Glue
    'quote': '{text}',
    'join.list': ', ',
    'join.sentences': ' ',
    'join.two_sentences': '{first} {second}',
    'join.shortened': '{items}, ...',
    'seconds.short': '{seconds:.3g} s',
    'seconds.long': '{seconds:.0f} s',

    # Reading
    'reading.bar': 'Reading',
    'reading.stdin': 'standard input',
    'reading.stdin_as_subject': 'Standard input',
    'error.missing': '{path} does not exist.',
    'error.no_run': '{path} holds no run: there is no {records}/, logging.jsonl or args.json in it or below it.',
    'error.nothing_logged': '{paths} has no records and no logged step. Give the console log instead.',
    'error.empty': '{name} is empty.',
    'error.binary': '{name} is a binary file, not a log.',
    'error.damaged_gzip': '{name} is a damaged gzip file: {error}.',
    'error.damaged_record': '{path} holds a damaged {kind} record ({error!r}).',
    'error.no_start': '{path} holds no start record: it is damaged, or not a record file.',
    'error.newer_format':
        '{path} has record format {found}, and this swift-doctor reads up to {newest}. Upgrade swift-doctor.',
    'error.nothing_to_draw': 'There are no step times to draw.',
    'error.cannot_write': 'Cannot write {path}: {error}',

    # The run
    'run.state': '{source}: the run {state}.',
    'run.state_at': '{source}: the run {state}, {step} steps done.',
    'run.state_at_of': '{source}: the run {state}, {step} of {total} steps done.',
    'state.finished': 'finished',
    'state.running': 'is still running',
    'state.failed': 'failed',
    'state.unfinished': 'has not finished, as far as this shows',

    # The failure
    'failure.none': 'Failure: none found.',
    'failure.found': 'Failure: {what_and_where}.',
    'failure.step': 'at step {step}',
    'failure.step_or_later': 'at step {step} or later (the log has gaps)',
    'failure.rank': 'on rank {rank}',
    'failure.evidence': 'Evidence: {evidence}',
    'failure.remedies': 'What to do:',
    'failure.remedy': '{number}. {remedy}',
    'phase.setup': 'before the first step',
    'phase.eval': 'in evaluation',
    'phase.save': 'while saving',

    # One headline for each row of explain/_causes.py
    'headline.cudnn': 'cuDNN attention failed',
    'headline.cudnn_in_attention': 'cuDNN attention failed',
    'headline.offload': 'copying activations to the host failed',
    'headline.oom_in_logits': 'the GPU ran out of memory in the loss',
    'headline.oom_in_attention': 'the GPU ran out of memory in attention',
    'headline.oom': 'the GPU ran out of memory',
    'headline.loss_scale': 'float16 overflowed until the loss scale ran out',
    'headline.segfault': 'native code crashed (segmentation fault or the like)',
    'headline.exception': 'an error was raised',
    'headline.stall': 'the run stopped making progress',
    'headline.dataloader': 'a data loader worker died',
    'headline.killed': 'a process was killed (SIGKILL)',
    'headline.silent_end': 'a process ended, and the cause is unknown',
    'headline.signal': 'the run was stopped from outside',
    'headline.timeout': 'ranks waited for each other until they timed out',
    'headline.abort': 'native code aborted the process (SIGABRT)',
    'headline.peer_lost': 'another rank went away',
    'headline.exited': 'a process exited with an error that this log does not show',
    'headline.raised': 'training ended early, by an error that this folder does not hold',
    'headline.nan': 'the loss or its gradients were not finite',
    'headline.cpu_fallback': 'it is training on the CPU',

    # What a cause means
    'meaning.same_step':
        'If it dies at the same step each time: the seed fixes the data order, so the same rows come at that step.',
    'meaning.long_batches':
        'group_by_length does not put all long rows first: it sorts within groups of up to 50 batches, so long batches '
        'keep coming back, and only rank 0 starts with the longest, before the optimizer has state.',
    'meaning.cudnn':
        'cuDNN builds a plan for each new attention shape and keeps it, outside the memory that torch counts. A new '
        'shape on a full card is the usual reason; shape bugs and a dead CUDA context give the same words.',
    'meaning.offload':
        'The error comes from activation offloading. Its cause is unproven; very long batches are suspected.',
    'meaning.oom_in_logits': 'The logits take tokens x vocabulary in float32, so one long batch is enough.',
    'meaning.oom_in_attention': 'Masks and unfused attention grow with the square of the length.',
    'meaning.loss_scale': 'The gradients were not finite at any scale.',
    'meaning.segfault': 'A compiled library crashed, so Python raised nothing.',
    'meaning.stall': 'The rank at fault is the one that is not waiting for the others.',
    'meaning.dataloader': 'A decoder crashed in it, or the host ran out of memory or of /dev/shm.',
    'meaning.killed':
        'It left no error of its own. The usual reason is host memory, which only the kernel log proves. Errors on '
        'other ranks are echoes.',
    'meaning.silent_end':
        'The run handles some signals itself, so they leave no stack in the records. The records cannot tell such a '
        'signal from any other sudden end.',
    'meaning.signal': 'A closed terminal, Ctrl-C or a scheduler sent it a signal.',
    'meaning.timeout': 'The ranks that report it are the ones waiting. A longer timeout does not help.',
    'meaning.abort': 'The console has its reason; NCCL does this on a timeout.',
    'meaning.peer_lost':
        'The ranks seen here are victims, whichever torchrun calls the root cause: it knows only its own node.',
    'meaning.exited': 'Its traceback is further up, or elsewhere.',
    'meaning.raised': 'Stock ms-swift keeps no errors.',
    'meaning.nan':
        'The logged loss is an average that hides this, and the gradients of such a step are dropped or spoil the '
        'weights.',
    'meaning.cpu_fallback': 'torch could not use the GPU, so a step takes so long that the run looks hung.',

    # What helps
    'remedy.rows':
        'Look at the rows of that step with `swift-doctor rows`, which can also skip them (needs a patched run).',
    'remedy.recorded_rows': 'List the rows of that step with `swift-doctor rows {run}`, which can also skip them.',
    'remedy.unlabelled_rows':
        'Look for rows whose labels were all truncated. Look at the rows of that step with `swift-doctor rows`, which '
        'can also skip them (needs a patched run).',
    'remedy.recorded_unlabelled_rows':
        'Look for rows whose labels were all truncated. List the rows of that step with `swift-doctor rows {run}`, '
        'which can also skip them.',
    'remedy.patch_for_cudnn':
        'Run `swift-doctor apply` and resume: it avoids the plans and redoes a failed call on another kernel. Already '
        'patched? Set SWIFT_SDPA_GUARD=no_cudnn.',
    'remedy.or_flash_attention': 'Or pass `--attn_impl flash_attn`.',
    'remedy.or_demote_cudnn':
        'Or set TORCH_CUDNN_SDPA_DEPRIORITIZED=1 (torch 2.10 on) or TORCH_CUDNN_SDPA_PREFERRED=0 (2.9).',
    'remedy.no_offload': 'Turn activation offloading (unsloth-style checkpointing included) off.',
    'remedy.shorter_batches':
        'Lower `--max_length 4096` or `--max_pixels 1003520`, or use `--per_device_train_batch_size 1`.',
    'remedy.liger': 'Pass `--use_liger_kernel true`, which never builds the full logits.',
    'remedy.or_logits_to_keep': 'Or `--use_logits_to_keep true`.',
    'remedy.flash_attention': 'Pass `--attn_impl flash_attn`.',
    'remedy.liger_or_shard': 'Pass `--use_liger_kernel true`, or shard with `--deepspeed zero3`.',
    'remedy.bfloat16': 'Train in `--torch_dtype bfloat16`.',
    'remedy.bfloat16_not_float16': 'Train in `--torch_dtype bfloat16`, not float16.',
    'remedy.lower_learning_rate': 'Lower `--learning_rate 1e-5`.',
    'remedy.matching_builds': 'Check that torch, the driver and compiled extensions were built for each other.',
    'remedy.strict': 'Pass `--strict true` to stop at a bad row while the dataset is prepared.',
    'remedy.read_stacks': 'Read the stacks of that rank, in the console or in its records.',
    'remedy.no_workers_for_stack':
        'For a hang in the loader, `--dataloader_num_workers 0` shows the stack of the decoder.',
    'remedy.no_workers_for_error': 'Pass `--dataloader_num_workers 0` to see the real error.',
    'remedy.other_decoder': 'Try another image, audio or video decoder.',
    'remedy.oom_killer': "Look for the OOM killer: `dmesg -T | grep -i kill`, or in the scheduler's report.",
    'remedy.less_host_memory': 'Use less host memory: `--dataloader_num_workers 0`, or `--streaming true`.',
    'remedy.detach': 'Start it under tmux or setsid; nohup is not enough for torchrun.',
    'remedy.resume': 'Go on with `--resume_from_checkpoint CHECKPOINT`.',
    'remedy.patch_for_stacks': 'Run `swift-doctor apply`: a patched run writes the stacks of the rank that hangs.',
    'remedy.different_paths':
        'Look for ranks that take different paths: mixed text and image rows, or idle MoE experts.',
    'remedy.other_nodes': 'Give `swift-doctor explain` the logs or run folders of the other nodes too.',
    'remedy.whole_log': 'Give `swift-doctor explain` the whole log.',
    'remedy.console_log': 'Give `swift-doctor explain` the console log too.',
    'remedy.patch_for_errors': 'Run `swift-doctor apply`, so that the next run records it.',
    'remedy.matching_torch':
        'Install a torch build that fits the driver, or update the driver; `torch.cuda.is_available()` must be True.',
    'remedy.use_cpu': 'Pass `--use_cpu true` if the CPU is meant.',

    # Evidence that is no quotation
    'evidence.nonfinite': 'the loss was {loss} in {count} micro-batch(es) of rank {rank}',
    'evidence.crashed_in': '{line}, in {frame}',
    'evidence.sigterm': 'rank {rank} received SIGTERM',
    'evidence.rank_stops': 'the records of rank {rank} just stop, with no error, no signal and no end',
    'evidence.ranks_stop': 'the records of {count} ranks just stop, with no error, no signal and no end',
    'evidence.unwatched_rank_stops': 'the records of rank {rank} just stop, with no error and no end',
    'evidence.unwatched_ranks_stop': 'the records of {count} ranks just stop, with no error and no end',
    'evidence.summary_only': '{log} ends with a summary at step {step}, and no train_runtime',
    'evidence.waiting': 'waiting in {frame}',
    'evidence.no_progress': 'no progress',

    # What else is known about a failure
    'detail.while_fetching': 'It was raised while fetching a batch.',
    'detail.unwatched': 'These signals would have left no stack: {signals}.',
    'detail.fragmentation':
        '{unused_gib:.1f} GiB was reserved but unused, which points to fragmentation too: set '
        'PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.',
    'detail.diverged': 'The same SeqNum has different sizes on different ranks, so they took different paths.',
    'detail.all_waiting': 'Every rank that wrote stacks is waiting.',
    'detail.all_waiting_but': 'Every rank that wrote stacks is waiting; rank {rank} wrote none.',
    'detail.hangs_in': 'It hangs in {stage}.',
    'detail.several_hang': 'Several ranks are at that point, and none is seen to wait for another.',
    'detail.related_to_speed': 'The change of speed and the crash are likely related: both come from ever new shapes.',
    'stage.data': 'the data loader',
    'stage.sync': 'the exchange before the step',
    'stage.forward': 'the model (forward)',
    'stage.backward': 'the model (backward)',
    'batch.compared':
        'Micro-batch {micro} has {sequences} sequence(s) of up to {longest} tokens: {standing}, in {shape}.',
    'batch.first': 'the first of the run',
    'batch.longest': 'the longest so far (before: {before})',
    'batch.not_longest': 'not the longest so far ({before})',
    'batch.new_shape': 'a shape new to this rank',
    'batch.known_shape': 'a shape known to this rank',
    'replayed.compared':
        'By the replay, the heaviest micro-batch that may be the fatal one (step {step}, rank {rank}) has {sequences} '
        'sequence(s) of up to {longest} tokens, {padded} positions in all: {standing}.',
    'replayed.first': 'none came before it',
    'replayed.heaviest': 'the heaviest so far (before: {before})',
    'replayed.not_heaviest': '{count} of the {total} before it were as heavy',
    'growth.none': 'Memory was not climbing.',
    'growth.found': 'Memory was climbing: {climbs}.',
    'growth.climb': '{memory} from {first:.0f} to {last:.0f} MiB',
    'memory.host_mib': 'host memory',
    'memory.reserved_mib': 'reserved device memory',
    'memory.outside_mib': 'device memory outside torch',

    # Notes
    'note.line': 'Note: {note}',
    'note.recoveries': 'cuDNN attention failed and another kernel took over: {places}.',
    'note.recovery': 'rank {rank} at step {step}',
    'note.missing_ranks': 'There are no records of rank {ranks}. Add the folders of the other nodes.',
    'note.earlier_nan': 'Before that, the loss or its gradients were not finite.',
    'note.earlier_nan_at': 'Before that, the loss or its gradients were not finite at step {step}.',
    'note.on_cpu': 'It trained on the CPU: {reason}.',
    'note.kernel_version': 'The warning about the Linux kernel version is not the cause.',
    'note.no_training': 'No training progress and no error were found. Is this the log of a training run?',

    # Speed
    'speed.unknown': 'Speed: too few steps to tell.',
    'speed.unknown_at': 'Speed: too few steps to tell ({mean} a step).',
    'speed.steady': 'Speed: steady, at {mean} a step.',
    'speed.drift': 'Speed: it got {trend} gradually, from {before} to {after} a step.',
    'speed.jump': 'Speed: it got {trend} suddenly at step {first}, from {before} to {after} a step.',
    'speed.episode': 'Speed: steady at {before} a step, but for a slow spell of {after} at steps {first}-{last}.',
    'speed.sawtooth': 'Speed: steady overall, in a sawtooth from {after} down to {before} every {period:.0f} steps.',
    'speed.cause': 'Cause: {cause}',
    'speed.likely_cause': 'Likely cause: {cause}',
    'speed.on_rank': '{cause} (rank {rank})',
    'speed.not_data_order': '{claim}, not data order',
    'speed.like_grouping': '{claim}, as with group_by_length',
    'speed.claim': '{claim}.',
    'speed.claim_because': '{claim}, because {reason}',
    'speed.changes': 'Change in seconds a step: {changes}.',
    'speed.length_changes': 'Of the lengths: {changes}.',
    'speed.change': '{name} {seconds:+.3f}',
    'speed.check': 'To settle it: {check}',
    'speed.standing_cost': 'Over the whole run, {share:.0%} of the time goes to {cause}.',
    'trend.faster': 'faster',
    'trend.slower': 'slower',
    'trend.steady': 'steady',
    'trend.unknown': 'unknown',
    'cost.data_order': 'lengths in data order',
    'cost.new_shapes': 'new shapes',
    'cost.data_loading': 'waiting for data',
    'cost.slow_rank': 'one slow rank',
    'cost.eval_or_save': 'evaluation and saving',
    'cost.unexplained': 'unexplained',
    'length_cost.tokens': 'tokens',
    'length_cost.squared_lengths': 'squared lengths',
    'length_cost.padding': 'padding',

    # Why a cause of a change of speed is likely, and the check that would settle it
    'reason.logged_means': 'that fits the logged means best; they have no data wait and no times by rank.',
    'check.logged_means': 'give `swift-doctor explain` the run folder of a patched run.',
    'reason.sawtooth': 'it falls and jumps back regularly, as batches sorted by length do.',
    'check.sawtooth': 'with `--group_by_length false` the teeth go.',
    'reason.unshuffled': 'the data was not shuffled, so the order of the file decides the lengths.',
    'check.unshuffled': 'with `--train_dataloader_shuffle true` the trend goes.',
    'reason.plans':
        'cuDNN attention builds a plan for each new batch shape, and new shapes get rarer. It is not data order: '
        'shuffled rows cannot get steadily shorter.',
    'check.plans':
        'with `--attn_impl flash_attn`, or patched, it is fast from step 1; a resumed stock run is slow again.',
    'reason.bare_log': 'a log has no lengths, data wait or times by rank to tell the causes apart.',
    'check.bare_log': 'run it patched (`swift-doctor apply`): the records measure each cause.',

    # The plot
    'plot.title': 'Speed: {trend}',
    'plot.title_with_cause': 'Speed: {trend} ({cause})',
    'plot.title_with_likely_cause': 'Speed: {trend} (likely {cause})',
    'plot.steps': 'step',
    'plot.seconds': 'seconds a step',
    'plot.lengths': 'tokens a row',
    'plot.memory': 'MiB',
    'plot.step_time': 'step time',
    'plot.rest': 'fixed or unexplained',
    'plot.recovery': 'cuDNN fallback',
    'plot.failure': 'failure: {kind}',
    'plot.unknown_failure': 'failure: unknown',
    'length.longest': 'longest',
    'length.mean': 'mean',
}  # yapf: disable


def say(code: str, /, **figures: object) -> str:
    return ENGLISH[code].format(**figures)
