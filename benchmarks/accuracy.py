"""How often `explain` is right about synthetic runs whose causes are known."""
from __future__ import annotations

import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

from swift_doctor.explain.report import explain
from .common import print_table
from .synthetic import CAUSES, console_lines, simulate, write_records


def misses_of_cause(seeds: range) -> Iterator[str]:
    """The main cause moves a step by 50-150%. Every other run has a second, of up to a third of that, either way."""
    for seed in seeds:
        draws, main = random.Random(seed), CAUSES[seed // 2 % len(CAUSES)]
        size = draws.uniform(0.5, 1.5) * (-1 if main == 'new_shapes' else draws.choice([-1, 1]))
        causes = {main: size}
        if seed % 2:
            causes[draws.choice([cause for cause in CAUSES if cause != main])] = size * draws.uniform(-1, 1) / 3
        with tempfile.TemporaryDirectory() as folder:
            speed = explain([str(write_records(Path(folder), simulate(seed, causes)))]).speed
        if (speed.trend, speed.cause) != ('slower' if size > 0 else 'faster', main):
            yield f'seed {seed}: {causes} was called {speed.trend}, {speed.cause}'


def false_trends(seeds: range, from_log: bool = False) -> Iterator[str]:
    for seed in seeds:
        run = simulate(seed, {})
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, 'run')
            if from_log:
                seconds = (run['compute_s'] + run['data_s'] + run['eval_s']).max(0)
                path.write_text(''.join(console_lines(seconds, len(seconds))), encoding='utf-8')
            else:
                write_records(path, run)
            speed = explain([str(path)]).speed
        if speed.trend != 'steady':
            yield f'seed {seed}: {speed.trend}'


def main() -> None:
    seeds = range(10_000, 10_600)  # Not those of the tests.
    checks = {
        'Trend and main cause right, from records': misses_of_cause(seeds),
        'A steady run called steady, from records': false_trends(seeds),
        'A steady run called steady, from a console log': false_trends(seeds, from_log=True),
    }
    print_table(['Check', 'Runs'],
                [[name, f'{len(seeds) - len(list(misses))} of {len(seeds)}'] for name, misses in checks.items()])


if __name__ == '__main__':
    main()
