"""Trains three times on copies of ms-swift, compares the runs, and explains one."""
from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from tqdm import tqdm
from typing import Any

from ..errors import DoctorError
from ..explain.plot import draw
from ..explain.render import to_text
from ..explain.report import Report, explain
from ..patching import operations
from ..patching.target import Target
from ..runs.discovery import Sources
from ..text import printable
from .workload import CPU_FLAGS, make_dataset, make_model, to_argv

STEPS, ACCUMULATION, PLAN_SECONDS, PLAN_CAPACITY = 100, 4, 0.07, 228
_RUNS = {'stock': ('stock', ''), 'recover': ('patched', 'recover'), 'auto': ('patched', 'auto')}
_LABELS = {'stock': 'stock', 'recover': 'patched, recover', 'auto': 'patched, auto'}


@dataclass
class Outcome:
    losses: list[float]
    report: Report


def run_demo(out: Path | None) -> None:
    if out is not None and out.exists() and any(out.iterdir()):
        raise DoctorError(f'{out} is not empty. Choose a new folder.')
    print(
        f'Three runs of `swift sft` on a tiny Qwen3, on the CPU. cuDNN is simulated: each new shape costs '
        f'{PLAN_SECONDS} s\nin forward and in backward, and {PLAN_CAPACITY} such plans fit. '
        'Nothing installed is changed.\n',
        flush=True)
    with tempfile.TemporaryDirectory() as scratch, nullcontext((out or Path(scratch)).resolve()) as folder:
        operations.revert(operations.copy_to(Target.find(), Path(scratch, 'stock-swift')))
        operations.apply(operations.copy_to(Target.find(), Path(scratch, 'patched-swift')))
        make_model(folder / 'model')
        make_dataset(folder / 'rows.jsonl', 2 * ACCUMULATION * STEPS, 10, 150)
        outcomes = {name: _train(name, folder, Path(scratch)) for name in _RUNS}
        print(f'\n{_comparison(outcomes)}')
        for name, shown in (('stock', 'stock.log'), ('recover', 'recover')):
            text = to_text(replace(outcomes[name].report, sources=Sources(logs=[Path(shown)])))
            print(printable(f'\n$ swift-doctor explain {shown}\n{text}'))
        if out is not None:
            draw(outcomes['recover'].report, folder / 'explain.png')
            print(printable(f'\nThe runs, their logs and explain.png are in {out}.'))


def _train(name: str, folder: Path, scratch: Path) -> Outcome:
    copy, guard = _RUNS[name]
    root, run, log = scratch / f'{copy}-swift', folder / name, folder / f'{name}.log'
    flags = dict(CPU_FLAGS, model=folder / 'model', dataset=folder / 'rows.jsonl', output_dir=run, learning_rate=1e-3)
    flags.update(max_steps=STEPS, per_device_train_batch_size=2, gradient_accumulation_steps=ACCUMULATION)
    flags.update(external_plugins=Path(__file__).with_name('plugin.py'))
    env = {key: value for key, value in os.environ.items() if not key.startswith('SWIFT_')}
    env.update(SWIFT_SDPA_GUARD=guard, MODELSCOPE_CACHE=str(scratch), CUDA_VISIBLE_DEVICES='', OMP_NUM_THREADS='1')
    env.update(PYTHONPATH=os.pathsep.join(filter(None, [str(root), env.get('PYTHONPATH')])))
    command = [sys.executable, str(root / 'swift' / 'cli' / 'sft.py'), *to_argv(flags)]
    with log.open('w') as console, tqdm(desc=f'{_LABELS[name]:16}', total=STEPS, unit='step', ncols=100) as bar:
        with subprocess.Popen(command, env=env, stdout=console, stderr=console) as process:
            while process.poll() is None:
                time.sleep(0.5)
                bar.update(len(_logs(run)) - bar.n)
    if not (logs := _logs(run)):
        raise DoctorError(f'The {name} run did not start:\n{log.read_text(errors="replace")[-2000:]}')
    return Outcome([line['loss'] for line in logs], explain([str(log if name == 'stock' else run)]))


def _logs(run: Path) -> list[dict[str, Any]]:
    lines = []
    with suppress(OSError, ValueError), (run / 'logging.jsonl').open() as file:  # Not there yet, or being written.
        for line in file:
            lines.append(json.loads(line))
    return [line for line in lines if 'loss' in line]


def _comparison(outcomes: dict[str, Outcome]) -> str:
    table = [['cuDNN simulated', 'outcome', 'first steps', 'last steps', 'fallbacks', 'loss against stock']]
    for name, outcome in outcomes.items():
        report, seconds = outcome.report, list(outcome.report.timeline.seconds)
        gap = max(abs(own - stock) for own, stock in zip(outcome.losses, outcomes['stock'].losses))
        table.append([
            _LABELS[name],
            f'died at step {report.failure.step}' if report.failure else f'finished {report.step} steps',
            f'{statistics.median(seconds[:15]):.2f} s',
            f'{statistics.median(seconds[-15:]):.2f} s',
            str(len(report.fallbacks)),
            '' if name == 'stock' else f'within {gap:.0e}' if gap else 'equal',
        ])
    widths = [max(map(len, column)) for column in zip(*table)]
    return '\n'.join('  '.join(map(str.ljust, row, widths)).rstrip() for row in table)
