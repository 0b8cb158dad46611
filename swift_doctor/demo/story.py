"""Trains three times on copies of ms-swift, compares the runs, and explains one."""
from __future__ import annotations

import statistics
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tqdm import tqdm

from ..errors import DoctorError
from ..explain.plot import draw
from ..explain.render import to_text
from ..explain.report import Report, explain
from ..patching._requirements import require_patchable_copy, require_training_stack
from ..runs.discovery import Sources
from ..text import printable
from ._launch import SftRun, patched_copy, stock_copy
from .workload import CPU_FLAGS, make_dataset, make_model

STEPS, ACCUMULATION, PLAN_SECONDS, PLAN_CAPACITY = 100, 4, 0.07, 228


@dataclass(frozen=True)
class _Variant:
    label: str
    patched: bool
    guard: str  # SWIFT_SDPA_GUARD


_RUNS = {
    'stock': _Variant('stock', patched=False, guard=''),
    'recover': _Variant('patched, recover', patched=True, guard='recover'),
    'auto': _Variant('patched, auto', patched=True, guard='auto'),
}


@dataclass
class Outcome:
    losses: list[float]
    report: Report


def run_demo(out: Path | None) -> None:
    if out is not None and out.exists() and any(out.iterdir()):
        raise DoctorError(f'{out} is not empty. Choose a new folder.')
    require_patchable_copy(require_training_stack('demo'))
    print(
        f'Three runs of `swift sft` on a tiny Qwen3, on the CPU. cuDNN is simulated: each new shape costs '
        f'{PLAN_SECONDS} s\nin forward and in backward, and {PLAN_CAPACITY} such plans fit. '
        'Nothing installed is changed.\n',
        flush=True)
    with tempfile.TemporaryDirectory() as scratch, nullcontext((out or Path(scratch)).resolve()) as folder:
        stock, patched = stock_copy(Path(scratch, 'stock-swift')), patched_copy(Path(scratch, 'patched-swift'))
        make_model(folder / 'model')
        make_dataset(folder / 'rows.jsonl', 2 * ACCUMULATION * STEPS, 10, 150)
        outcomes = {
            name: _train(name, patched if variant.patched else stock, folder, Path(scratch))
            for name, variant in _RUNS.items()
        }
        print(f'\n{_comparison(outcomes)}')
        for name, shown in (('stock', 'stock.log'), ('recover', 'recover')):
            text = to_text(replace(outcomes[name].report, sources=Sources(logs=[Path(shown)])))
            print(printable(f'\n$ swift-doctor explain {shown}\n{text}'))
        if out is not None:
            draw(outcomes['recover'].report, folder / 'explain.png')
            print(printable(f'\nThe runs, their logs and explain.png are in {out}.'))


def _train(name: str, copy: Path, folder: Path, scratch: Path) -> Outcome:
    variant, log = _RUNS[name], folder / f'{name}.log'
    flags = dict(CPU_FLAGS, model=folder / 'model', dataset=folder / 'rows.jsonl', learning_rate=1e-3)
    flags.update(max_steps=STEPS, per_device_train_batch_size=2, gradient_accumulation_steps=ACCUMULATION)
    flags.update(external_plugins=Path(__file__).with_name('plugin.py'))
    variables = dict(
        SWIFT_SDPA_GUARD=variant.guard, MODELSCOPE_CACHE=str(scratch), CUDA_VISIBLE_DEVICES='', OMP_NUM_THREADS='1')
    run = SftRun(copy, folder / name, flags, variables, inherit_settings=False)
    with tqdm(desc=f'{variant.label:16}', total=STEPS, unit='step', ncols=100) as bar, run.started(log) as process:
        while process.poll() is None:
            time.sleep(0.5)
            bar.update(len(run.logged_steps()) - bar.n)
    if not (steps := run.logged_steps()):
        raise DoctorError(f'The {name} run did not start:\n{log.read_text(errors="replace")[-2000:]}')
    return Outcome([step['loss'] for step in steps], explain([str(run.output_dir if variant.patched else log)]))


def _comparison(outcomes: dict[str, Outcome]) -> str:
    table = [['cuDNN simulated', 'outcome', 'first steps', 'last steps', 'fallbacks', 'loss against stock']]
    for name, outcome in outcomes.items():
        report, seconds = outcome.report, list(outcome.report.timeline.seconds)
        gap = max(abs(own - stock) for own, stock in zip(outcome.losses, outcomes['stock'].losses))
        table.append([
            _RUNS[name].label,
            f'died at step {report.failure.step}' if report.failure else f'finished {report.step} steps',
            f'{statistics.median(seconds[:15]):.2f} s',
            f'{statistics.median(seconds[-15:]):.2f} s',
            str(len(report.fallbacks)),
            '' if name == 'stock' else f'within {gap:.0e}' if gap else 'equal',
        ])
    widths = [max(map(len, column)) for column in zip(*table)]
    return '\n'.join('  '.join(map(str.ljust, row, widths)).rstrip() for row in table)
