"""The reported run in small, on a GPU: `swift sft` with real cuDNN, stock and patched, on a card that fills up."""
from __future__ import annotations

import argparse
import os
from pathlib import Path

from swift_doctor.demo._launch import SftRun, patched_copy, stock_copy
from swift_doctor.demo.workload import CPU_FLAGS, make_dataset, make_model
from swift_doctor.explain.report import explain
from .common import print_table

STEPS, FULL_FROM = 240, 60
RUNS = {  # name: (copy of ms-swift, SWIFT_SDPA_GUARD, the step from which the card is full)
    'stock': ('stock', '', 0),
    'stock-full': ('stock', '', FULL_FROM),
    'recover-full': ('patched', 'recover', FULL_FROM),
    'auto-full': ('patched', 'auto', FULL_FROM),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=Path, help='a new folder for the runs and their logs')
    out = parser.parse_args().out.resolve()
    copies = {'stock': stock_copy(out / 'swift-stock'), 'patched': patched_copy(out / 'swift-patched')}
    search_path = os.pathsep.join(filter(None, [str(Path(__file__).parent.parent), os.environ.get('PYTHONPATH')]))
    flags = dict(CPU_FLAGS, use_cpu=False, torch_dtype='bfloat16', bf16=True, learning_rate=1e-3, max_steps=STEPS)
    flags.update(
        model=make_model(out / 'model', 1024, 128),
        dataset=make_dataset(out / 'rows.jsonl', 4 * STEPS, 750, 950),
        per_device_train_batch_size=4,
        external_plugins=Path(__file__).with_name('fill_card.py'))
    table = []
    reference: list[dict[str, float]] = []
    for name, (copy, guard, full_from) in RUNS.items():
        variables = dict(PYTHONPATH=search_path, SWIFT_SDPA_GUARD=guard, FILL_CARD_AT=str(full_from))
        run, log = SftRun(copies[copy], out / name, flags, variables), out / f'{name}.log'
        with run.started(log) as process:
            process.wait()
        if not (logs := run.logged_steps()):
            raise SystemExit(f'The {name} run did not start. See {log}.')
        reference = reference or logs
        failure = explain([str(log)]).failure
        table.append([
            name,
            f'died at step {failure.step} ({failure.kind.name})' if failure else 'finished',
            sum(line.get('step_sdpa_fallbacks', 0) for line in logs),
            f'{logs[FULL_FROM - 2]["train_speed(s/it)"]:.3f}',
            f'{logs[-1]["train_speed(s/it)"]:.3f}',
            f'{max(abs(own["loss"] / stock["loss"] - 1) for own, stock in zip(logs, reference)):.1e}',
        ])
    print_table([
        'Run', 'Outcome', 'Fallbacks', f'Mean seconds a step to step {FULL_FROM - 1}', 'To the end',
        'Largest loss difference from stock'
    ], table)


if __name__ == '__main__':
    main()
