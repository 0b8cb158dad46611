"""How often `compare` is right about pairs of synthetic runs. The tests use these pairs too.

A pair is the first and the last quarter of one made-up run, so both have the same model and machine, and other
rows and noise. All are made up: none says how often `compare` is right about real runs.
"""
from __future__ import annotations

import numpy as np
import random
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from swift_doctor._compare.comparison import compare
from swift_doctor._compare.findings import Comparison
from swift_doctor._compare.reading import read_side
from .common import print_table
from .synthetic import CAUSES, COST_MODELS, Columns, console_lines, simulate, write_records


def steps_of(run: Columns, steps: slice) -> Columns:
    return {name: values[:, steps] for name, values in run.items()}


def simulate_pair(seed: int, causes: Mapping[str, float], model: str = 'fitted') -> tuple[Columns, Columns]:
    """Each has 40 to 300 steps, and evaluates at the same ones."""
    steps = 10 * random.Random(seed).randint(4, 30)
    run = simulate(seed, causes, steps=4 * steps, model=model)
    return steps_of(run, slice(steps)), steps_of(run, slice(-steps, None))


def _compare(a: Columns, b: Columns, from_logs: bool = False) -> Comparison:
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, 'a'), Path(folder, 'b')
        for path, run, logging_steps in zip(paths, (a, b), (1, 5)):
            if from_logs:
                seconds = (run['compute_s'] + run['data_s'] + run['eval_s']).max(0)
                path.write_text(''.join(console_lines(seconds, len(seconds), logging_steps)), encoding='utf-8')
            else:
                write_records(path, run)
        return compare(*(read_side(str(path)) for path in paths))


def false_alarms(seeds: range, model: str = 'fitted', from_logs: bool = False) -> Iterator[str]:
    """In every other pair, both runs start three times as slow and speed up, and B stops half way."""
    for seed in seeds:
        a, b = simulate_pair(seed, {}, model)
        if seed % 2:
            drift = 1 + 2 * np.exp(-np.linspace(0, 4, a['tokens'].shape[1]))
            for run in (a, b):
                run.update({name: run[name] * drift for name in ('compute_s', 'backward_s')})
            b = steps_of(b, slice(len(drift) // 2))
        found = _compare(a, b, from_logs)
        if found.cause is not None:
            yield f'seed {seed}: {found.verdict} by {found.ratio}, {found.cause}'


def wrong_causes(seeds: range, model: str = 'fitted') -> Iterator[tuple[int, str, str | None]]:
    """The seed, the cause and the answer. The cause moves a step by 50-150% over the whole made-up run."""
    for seed in seeds:
        cause, draws = CAUSES[seed % len(CAUSES)], random.Random(seed)
        found = _compare(*simulate_pair(seed, {cause: draws.uniform(0.5, 1.5) * draws.choice([-1, 1])}, model))
        if found.cause != cause.replace('data_order', 'lengths'):
            yield seed, cause, found.cause


def _row(seeds: range, model: str) -> list[object]:
    answers = [answer for _, _, answer in wrong_causes(seeds, model)]
    alarms = [len(list(false_alarms(seeds, model, from_logs))) for from_logs in (False, True)]
    return [model, len(seeds) - len(answers), sum(answer not in (None, 'unexplained') for answer in answers), *alarms]


def main() -> None:
    seeds = range(10_000, 10_120)  # Not those of the tests.
    header = [
        f'Cost model ({len(seeds)} pairs a cell)', 'Main cause right', 'A wrong cause named',
        'Equal called different, from records', 'Equal called different, from console logs'
    ]
    print_table(header, [_row(seeds, model) for model in COST_MODELS])


if __name__ == '__main__':
    main()
