"""A small difference in step time between stock and patched `swift sft`, on a machine whose own speed drifts.

The runs are alive together and take turns, one step each, so the drift hits all alike. A second stock run shows what
noise is left.
"""
from __future__ import annotations

import argparse
import multiprocessing
import numpy as np
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import cycle, permutations
from pathlib import Path
from scipy.stats import bootstrap
from tqdm import trange
from typing import NamedTuple

from swift_doctor.demo._launch import SftRun, patched_copy, stock_copy
from swift_doctor.demo.workload import CPU_FLAGS
from .common import print_table
from .workloads import WORKLOADS

_WARM_UP = 5  # steps
_PAUSE_SECONDS = 0.02  # The threads of the last run spin for a moment before they sleep.


class Step(NamedTuple):
    seconds: float
    peak_mb: float  # of the run so far


@contextmanager
def stepping(run: SftRun) -> Iterator[Callable[[], Step]]:
    """Gives a function that lets the run make one step."""
    own, theirs = multiprocessing.Pipe()
    log, environment = run.output_dir.with_suffix('.log'), {**run.environment, 'BENCHMARK_PIPE': str(theirs.fileno())}
    with theirs, log.open('w') as console:
        process = subprocess.Popen(
            run.command, env=environment, stdout=console, stderr=console, pass_fds=[theirs.fileno()])

    def wait() -> float:
        try:
            return own.recv()
        except (EOFError, ConnectionError):
            raise RuntimeError(f'{run.output_dir.name} failed:\n{log.read_text(errors="replace")[-3000:]}') from None

    def step() -> Step:
        time.sleep(_PAUSE_SECONDS)
        start = time.perf_counter()
        own.send('go')
        peak_mb = wait()
        return Step(time.perf_counter() - start, peak_mb)

    with process:
        try:
            wait()  # for the imports and the first step
            yield step
        finally:
            process.kill()


def speed_over(stock: np.ndarray, own: np.ndarray) -> str:
    """Of all steps together, with its 95% interval."""

    def ratio(theirs: np.ndarray, ours: np.ndarray, axis: int = -1) -> np.ndarray:
        return theirs.sum(axis) / ours.sum(axis)

    low, high = bootstrap((stock, own), ratio, paired=True, method='percentile').confidence_interval
    return f'{ratio(stock, own):.3f} ({low:.3f}-{high:.3f})'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('workload', choices=WORKLOADS)
    parser.add_argument('--steps', type=int, default=600)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ExitStack() as stack:
        folder = Path(scratch)
        flags = {**CPU_FLAGS, **WORKLOADS[args.workload](folder, 1 + _WARM_UP + args.steps), 'max_length': 8192}
        flags.update(external_plugins=Path(__file__).with_name('turns_plugin.py'))
        stock = stock_copy(folder / 'stock-swift')
        copies = {'stock': stock, 'patched': patched_copy(folder / 'patched-swift'), 'stock again': stock}
        runs = {name: SftRun(copy, folder / name, flags, inherit_settings=False) for name, copy in copies.items()}
        step = {name: stack.enter_context(stepping(run)) for name, run in runs.items()}
        orders = cycle(permutations(runs))
        turns = [{name: step[name]() for name in next(orders)} for _ in trange(_WARM_UP + args.steps, disable=None)]
    seconds = {name: np.array([turn[name].seconds for turn in turns[_WARM_UP:]]) for name in runs}
    print_table(['Variant', 'Mean seconds per step', 'Speed over stock', 'Peak MB'], [[
        name,
        f'{own.mean():.4f}',
        '' if name == 'stock' else speed_over(seconds['stock'], own),
        f'{turns[-1][name].peak_mb:.0f}',
    ] for name, own in seconds.items()])


if __name__ == '__main__':
    main()
