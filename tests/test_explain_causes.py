"""What `explain` says about each cause of failure: its headline, its remedies, and when each of them applies."""
import itertools
import pytest
from typing import NamedTuple

from swift_doctor.explain._table import CAUSES
from swift_patch.diagnostics._schema import Kind, Notice
from .explain_files import FIVE_STEPS, batch, exit_line, raised, stacks, text_of, traceback, write_log, write_rank
from .harness import explained, verdict

OOM = 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.'
ROWS = 'Look at the rows of that step with `swift-doctor rows`, which can also skip them (needs a patched run).'
SAME_STEP = 'If it dies at the same step each time'
SHORTER = '`--max_length 4096`'
CUDNN_REMEDIES = ['Run `swift-doctor apply` and resume', '`--attn_impl flash_attn`', 'TORCH_CUDNN_SDPA_DEPRIORITIZED=1']
UNWATCHED = Kind.UNWATCHED, {'signals': ['SIGTERM', 'SIGSEGV']}


class Case(NamedTuple):
    ending: str  # of a console log
    kind: str
    headline: str
    remedies: list  # a part of each, in their order


CASES = {  # by the code of the cause, in the order of blame
    'cudnn': Case(
        traceback('RuntimeError: cuDNN Frontend error: no plan'), 'cudnn_sdpa', 'cuDNN attention failed',
        CUDNN_REMEDIES),
    'cudnn_in_attention': Case(
        traceback('RuntimeError: cuDNN error: CUDNN_STATUS_EXECUTION_FAILED', 'F.scaled_dot_product_attention(q)'),
        'cudnn_sdpa', 'cuDNN attention failed', CUDNN_REMEDIES),
    'offload': Case(
        traceback('RuntimeError: CUDA error: invalid argument', 'x.to("cpu", non_blocking=True)'),
        'activation_offload', 'copying activations to the host failed', ['Turn activation offloading', SHORTER]),
    'oom_in_logits': Case(
        traceback(OOM, 'logits.float()'), 'gpu_oom', 'the GPU ran out of memory in the loss',
        ['`--use_liger_kernel true`', '`--use_logits_to_keep true`', SHORTER]),
    'oom_in_attention': Case(
        traceback(OOM, 'self.self_attn(x)'), 'gpu_oom', 'the GPU ran out of memory in attention',
        ['`--attn_impl flash_attn`', SHORTER]),
    'oom': Case(traceback(OOM), 'gpu_oom', 'the GPU ran out of memory', [SHORTER, '`--deepspeed zero3`']),
    'loss_scale': Case(
        traceback('Exception: Current loss scale already at minimum'), 'nan',
        'float16 overflowed until the loss scale ran out', ['`--torch_dtype bfloat16`', '`--learning_rate 1e-5`']),
    'segfault': Case(
        exit_line(-11), 'exception', 'native code crashed (segmentation fault or the like)',
        [ROWS, 'were built for each other']),
    'exception': Case(traceback('KeyError: 7'), 'exception', 'an error was raised', [ROWS, '`--strict true`']),
    'stall': Case(
        f'{Notice(Kind.STALL, 1)}\n{stacks("compute_loss")}', 'stall', 'the run stopped making progress',
        ['Read the stacks', ROWS, '`--dataloader_num_workers 0`']),
    'dataloader': Case(
        traceback('RuntimeError: DataLoader worker (pid 7) exited unexpectedly'), 'dataloader',
        'a data loader worker died', ['`--dataloader_num_workers 0`', 'another image, audio or video decoder']),
    'killed': Case(exit_line(-9), 'killed', 'a process was killed (SIGKILL)', ['`dmesg -T', 'Use less host memory']),
    'signal': Case(
        'Received 1 death signal\n', 'signal', 'the run was stopped from outside',
        ['tmux or setsid', '`--resume_from_checkpoint CHECKPOINT`']),
    'timeout': Case(
        'Watchdog caught collective operation timeout\n', 'collective_timeout',
        'ranks waited for each other until they timed out', ['Run `swift-doctor apply`', 'take different paths']),
    'abort': Case(
        exit_line(-6), 'exception', 'native code aborted the process (SIGABRT)', [ROWS, 'were built for each other']),
    'peer_lost': Case(
        traceback('RuntimeError: [gloo/pair.cc:5] Connection closed by peer'), 'peer_lost', 'another rank went away',
        ['of the other nodes too', ROWS]),
    'exited': Case(
        exit_line(3), 'exception', 'a process exited with an error that this log does not show', ['the whole log']),
    'raised': Case(
        '{"global_step": 5, "log_history": []}\n', None, 'training ended early, by an error that this folder does not '
        'hold', ['the console log too', 'Run `swift-doctor apply`']),
    'nan': Case(
        "{'loss': nan, 'global_step': 6}\n", 'nan', 'the loss or its gradients were not finite',
        [f'Look for rows whose labels were all truncated. {ROWS}', '`--torch_dtype bfloat16`, not float16']),
    'cpu_fallback': Case(
        'n_gpu: 0\n', 'cpu_fallback', 'it is training on the CPU', ['fits the driver', '`--use_cpu true`']),
}  # yapf: disable
ERRORS = [code for code in CASES if code not in ('raised', 'nan', 'cpu_fallback')]


def assert_remedies(failure, parts):
    assert len(failure['remedies']) == len(parts), failure['remedies']
    for remedy, part in zip(failure['remedies'], parts):
        assert part in remedy


def test_every_cause_has_a_case():
    assert [cause.code for cause in CAUSES if cause.code != 'silent_end'] == list(CASES)  # No log shows that one.


@pytest.mark.parametrize('code', CASES)
def test_the_headline_and_the_remedies(tmp_path, code):
    case = CASES[code]
    log = write_log(tmp_path, FIVE_STEPS + case.ending)
    failure = explained(log)['failure']
    assert (failure['kind'], failure['headline']) == (case.kind, case.headline)
    assert_remedies(failure, case.remedies)
    numbered = ' '.join(f'{number}. {remedy}' for number, remedy in enumerate(failure['remedies'], 1))
    assert f'Failure: {case.headline}, at step 6' in text_of(log) and text_of(log).endswith(f'What to do: {numbered}')
    assert explained(log)['state'] == ('unfinished' if code in ('nan', 'cpu_fallback') else 'failed')


def test_a_cause_outranks_its_echoes_in_whichever_log(tmp_path):
    logs = {code: write_log(tmp_path, FIVE_STEPS + case.ending, f'{code}.log') for code, case in CASES.items()}
    for cause, echo in itertools.combinations(CASES, 2):
        assert explained(logs[echo], logs[cause])['failure']['headline'] == CASES[cause].headline, (cause, echo)


@pytest.mark.parametrize('code', [code for code in ERRORS if code != 'stall'])
def test_before_the_first_step_no_row_is_blamed(tmp_path, code):
    case = CASES[code]
    log = write_log(
        tmp_path, f'{Notice(Kind.EXCEPTION, 0, "setup")}\n'
        + case.ending.replace('rank1', 'rank0').replace('local_rank: 1', 'local_rank: 0'))
    failure = explained(log)['failure']
    assert (failure['phase'], failure['headline']) == ('setup', case.headline)
    assert_remedies(failure, [part for part in case.remedies if part != ROWS])
    assert SAME_STEP not in text_of(log)
    blames_data = code in ('offload', 'segfault', 'exception', 'peer_lost')
    assert (SAME_STEP in text_of(write_log(tmp_path, FIVE_STEPS + case.ending))) == blames_data


@pytest.mark.parametrize('code', [code for code, case in CASES.items() if any(ROWS in part for part in case.remedies)])
def test_with_records_the_rows_command_can_be_pasted(tmp_path, code):
    folder = write_rank(tmp_path / 'my run', (Kind.END, {'step': 5}))
    failure = explained(folder, write_log(tmp_path, FIVE_STEPS + CASES[code].ending))['failure']
    listing = f"List the rows of that step with `swift-doctor rows '{folder}'`, which can also skip them."
    assert_remedies(failure, [part.replace(ROWS, listing) for part in CASES[code].remedies])


def test_records_without_their_folder_or_before_the_first_step(tmp_path):
    write_rank(tmp_path, raised('no'))
    assert '`swift-doctor rows RUN`' in text_of(tmp_path / 'diagnostics' / 'rank0.jsonl')
    write_rank(tmp_path, (Kind.STALL, {'stacks': stacks('train')}), steps=None)
    assert_remedies(explained(tmp_path)['failure'], ['Read the stacks', '`--dataloader_num_workers 0`'])


@pytest.mark.parametrize('figures, unused', [
    ('3.50 GiB is reserved by PyTorch but unallocated', '3.5'),
    ('(40.00 GiB already allocated; 44.00 GiB reserved in total by PyTorch)', '4.0'),
    ('1.50 GiB is reserved by PyTorch but unallocated', None),
    ('900.00 MiB is reserved by PyTorch but unallocated', None),
])  # yapf: disable
def test_fragmentation_only_where_the_unused_memory_would_have_done(tmp_path, figures, unused):
    findings = explained(write_log(tmp_path, FIVE_STEPS + traceback(f'{OOM} {figures}')))['failure']['findings']
    assert [finding.partition(' GiB was reserved but unused')[0]
            for finding in findings] == ([unused] if unused else [])


@pytest.mark.parametrize('other_size, diverged', [(8, False), (9, True)])
def test_a_timeout_with_sizes_that_differ(tmp_path, other_size, diverged):
    line = 'Watchdog caught collective operation timeout: WorkNCCL(SeqNum=5, OpType=ALLREDUCE, NumelIn={})\n'
    log = write_log(tmp_path, FIVE_STEPS + line.format(8) + line.format(other_size))
    assert ('so they took different paths' in text_of(log)) == diverged


def test_an_earlier_nan_and_the_cpu_are_notes_beside_another_cause(tmp_path):
    log = write_log(tmp_path, 'n_gpu: 0\n' + FIVE_STEPS + CASES['nan'].ending + CASES['oom'].ending)
    assert explained(log)['notes'] == [
        'Before that, the loss or its gradients were not finite at step 6.', 'It trained on the CPU: n_gpu: 0.'
    ]


@pytest.mark.parametrize('steps, function, kind', [
    (0, 'compute_loss', 'cpu_fallback'),
    (0, '_timed_batches', 'stall'),
    (5, 'compute_loss', 'stall'),
])  # yapf: disable
def test_the_cpu_accounts_only_for_a_first_step_that_stalls_in_the_model(tmp_path, steps, function, kind):
    write_rank(
        tmp_path, (Kind.CPU_FALLBACK, {
            'reason': 'no GPU'
        }), (Kind.STALL, {
            'stacks': stacks(function)
        }), steps=steps)
    assert verdict(tmp_path)[0] == kind


WAITING = stacks('all_reduce', 'training_step', file='/env/torch/distributed/c10d.py')


@pytest.mark.parametrize('dumps, rank, phase, findings', [
    ([stacks('training_step'), stacks('_timed_batches', 'get_batch_samples')], 1, 'train',
     ['It hangs in the data loader.']),
    ([WAITING, stacks('compute_loss', 'evaluate')], 1, 'eval', []),
    ([stacks('training_step')] * 2, None, 'train',
     ['It hangs in the model (backward). Several ranks are at that point, and none is seen to wait for another.']),
    ([WAITING, None], 1, 'train', ['Every rank that wrote stacks is waiting; rank 1 wrote none.']),
    ([WAITING, WAITING], None, 'train', ['Every rank that wrote stacks is waiting.']),
])  # yapf: disable
def test_who_is_blamed_for_a_stall(tmp_path, dumps, rank, phase, findings):
    for number, dump in enumerate(dumps):
        write_rank(tmp_path, *([(Kind.STALL, {'stacks': dump})] if dump else []), rank=number, world_size=2)
    assert verdict(tmp_path) == ('stall', 6, rank, phase) and explained(tmp_path)['failure']['findings'] == findings


@pytest.mark.parametrize('steps, lengths, mib_a_step, findings', [
    (0, [30], 0, ['the first of the run']),
    (12, [35, 9], 0, ['not the longest so far (40)', 'Memory was not climbing.']),
    (12, [99], 20, ['the longest so far (before: 40)', 'Memory was climbing: host memory from 940 to 1140 MiB.']),
])  # yapf: disable
def test_the_fatal_batch_against_those_before_it(tmp_path, steps, lengths, mib_a_step, findings):
    fatal = batch(steps + 1, lengths=lengths)
    write_rank(tmp_path, fatal, raised('no', steps + 1), steps=steps, mib_a_step=mib_a_step)
    sentence = f'Micro-batch 1 has {len(lengths)} sequence(s) of up to {lengths[0]} tokens: {findings[0]}'
    assert explained(tmp_path)['failure']['findings'] == [f'{sentence}, in a shape new to this rank.', *findings[1:]]


def test_the_batch_of_an_earlier_step_that_only_the_log_names(tmp_path):
    folder = write_rank(tmp_path / 'run', (Kind.END, {'step': 5}))
    log = write_log(tmp_path, f'a bad loss {Notice(Kind.NONFINITE, 0, step=3, micro=1)}\n{FIVE_STEPS}')
    assert verdict(folder, log)[:3] == ('nan', 3, 0) and 'Micro-batch 1 has 2 sequence(s)' in text_of(folder, log)


def test_records_that_stop_are_no_sigkill_while_signals_are_unwatched(tmp_path):
    report = explained(write_rank(tmp_path, UNWATCHED, batch(6)))
    failure = report['failure']
    assert (report['state'], verdict(tmp_path)) == ('failed', (None, 6, 0, 'train'))
    assert failure['headline'] == 'a process ended, and the cause is unknown'
    assert failure['remedies'] == ['Give `swift-doctor explain` the console log too.']
    assert failure['findings'][0] == 'These signals would have left no stack: SIGTERM, SIGSEGV.'
    assert 'SIGKILL' not in text_of(tmp_path) and 'no signal' not in text_of(tmp_path)


def test_only_the_last_list_of_the_last_attempt_counts(tmp_path):
    assert verdict(write_rank(tmp_path, UNWATCHED, (Kind.UNWATCHED, {'signals': []})))[0] == 'killed'
    assert verdict(write_rank(tmp_path, UNWATCHED, (Kind.START, dict(format=1, rank=0, world_size=1))))[0] == 'killed'


@pytest.mark.parametrize('code', ERRORS)
def test_any_error_in_a_console_log_wins_over_an_unknown_end(tmp_path, code):
    folder = write_rank(tmp_path / 'run', UNWATCHED)
    failure = explained(folder, write_log(tmp_path, FIVE_STEPS + CASES[code].ending))['failure']
    assert failure['headline'] == CASES[code].headline


def test_an_unknown_end_lends_its_step_and_outranks_what_ends_no_run(tmp_path):
    folder = write_rank(tmp_path / 'run', UNWATCHED, steps=6)
    assert verdict(folder, write_log(tmp_path, exit_line(-15)))[:2] == ('signal', 7)
    for code in ('nan', 'cpu_fallback', 'raised'):
        assert 'the cause is unknown' in text_of(folder, write_log(tmp_path, FIVE_STEPS + CASES[code].ending))


def test_the_echoes_of_an_unknown_end_are_not_taken_for_its_cause(tmp_path):
    write_rank(tmp_path, UNWATCHED, rank=1, world_size=2)
    write_rank(tmp_path, world_size=2, last_stack='Stack (most recent call first):\n  File "a.py", line 1 in wait\n')
    assert verdict(tmp_path)[::2] == (None, 1)
    write_rank(tmp_path, UNWATCHED, world_size=2, last_stack='')
    assert verdict(tmp_path)[::2] == (None, None) and 'the records of 2 ranks just stop' in text_of(tmp_path)


@pytest.mark.parametrize('records', [[], [UNWATCHED]])
def test_records_that_stop_while_the_log_goes_on_are_no_failure(tmp_path, records):
    assert verdict(write_rank(tmp_path / 'run', *records, steps=2), write_log(tmp_path, FIVE_STEPS)) is None
