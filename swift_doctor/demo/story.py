"""Trains three times on copies of ms-swift, compares the runs, and explains one."""
from __future__ import annotations

import statistics
import tempfile
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tqdm import tqdm

from .._catalogue import say
from .._layout import columns
from .._width import left_aligned, width_of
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
_COLUMNS = ('simulated', 'outcome', 'first_steps', 'last_steps', 'fallbacks', 'loss')


@dataclass(frozen=True)
class _Variant:
    patched: bool
    guard: str  # SWIFT_SDPA_GUARD

    @property
    def label(self) -> str:
        return say('demo.patched', guard=self.guard) if self.patched else say('demo.stock')


_RUNS = {
    'stock': _Variant(patched=False, guard=''),
    'recover': _Variant(patched=True, guard='recover'),
    'auto': _Variant(patched=True, guard='auto'),
}


@dataclass
class Outcome:
    losses: list[float]
    report: Report


def run_demo(out: Path | None) -> None:
    if out is not None and out.exists() and any(out.iterdir()):
        raise DoctorError(say('demo.not_empty', out=out))
    require_patchable_copy(require_training_stack('demo'))
    print(say('demo.introduction', seconds=PLAN_SECONDS, plans=PLAN_CAPACITY) + '\n', flush=True)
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
            print(printable('\n' + say('demo.kept', out=out)))


def _train(name: str, copy: Path, folder: Path, scratch: Path) -> Outcome:
    variant, log = _RUNS[name], folder / f'{name}.log'
    flags = dict(CPU_FLAGS, model=folder / 'model', dataset=folder / 'rows.jsonl', learning_rate=1e-3)
    flags.update(max_steps=STEPS, per_device_train_batch_size=2, gradient_accumulation_steps=ACCUMULATION)
    flags.update(external_plugins=Path(__file__).with_name('plugin.py'))
    variables = dict(
        SWIFT_SDPA_GUARD=variant.guard, MODELSCOPE_CACHE=str(scratch), CUDA_VISIBLE_DEVICES='', OMP_NUM_THREADS='1')
    run = SftRun(copy, folder / name, flags, variables, inherit_settings=False)
    label = left_aligned(variant.label, max(width_of(each.label) for each in _RUNS.values()))
    with tqdm(desc=label, total=STEPS, unit=say('demo.unit'), ncols=100) as bar, run.started(log) as process:
        while process.poll() is None:
            time.sleep(0.5)
            bar.update(len(run.logged_steps()) - bar.n)
    if not (steps := run.logged_steps()):
        raise DoctorError(say('demo.did_not_start', name=name, console=log.read_text(errors='replace')[-2000:]))
    return Outcome([step['loss'] for step in steps], explain([str(run.output_dir if variant.patched else log)]))


def _comparison(outcomes: dict[str, Outcome]) -> str:
    table = [[say(f'demo.{column}') for column in _COLUMNS]]
    for name, outcome in outcomes.items():
        report, seconds = outcome.report, list(outcome.report.timeline.seconds)
        gap = max(abs(own - stock) for own, stock in zip(outcome.losses, outcomes['stock'].losses))
        table.append([
            _RUNS[name].label,
            say('demo.died', step=report.failure.step) if report.failure else say('demo.finished', steps=report.step),
            say('demo.seconds', seconds=statistics.median(seconds[:15])),
            say('demo.seconds', seconds=statistics.median(seconds[-15:])),
            str(len(report.fallbacks)),
            '' if name == 'stock' else say('demo.within', gap=gap) if gap else say('demo.equal'),
        ])
    return '\n'.join(columns(table))
