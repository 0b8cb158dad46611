"""`swift sft` on a GPU, stock and patched: the reported run in small, or a workload of the training benchmark."""
from __future__ import annotations

import argparse
import os
from importlib.util import find_spec
from pathlib import Path

from swift_doctor.demo._launch import SftRun, patched_copy, stock_copy
from swift_doctor.demo.workload import CPU_FLAGS, make_dataset, make_model
from swift_doctor.explain.report import explain
from .common import print_table
from .training import Variant, compare, variants_of
from .workloads import WORKLOADS

GPU_FLAGS = dict(CPU_FLAGS, use_cpu=False, torch_dtype='bfloat16', bf16=True)
STEPS, FULL_FROM, WORKLOAD_STEPS = 240, 60, 100
RUNS = {  # name: (copy of ms-swift, SWIFT_SDPA_GUARD, the step from which the card is full)
    'stock': ('stock', '', 0),
    'stock-full': ('stock', '', FULL_FROM),
    'recover-full': ('patched', 'recover', FULL_FROM),
    'auto-full': ('patched', 'auto', FULL_FROM),
}


def time_workload(out: Path, name: str, rounds: int) -> None:
    out.mkdir(parents=True, exist_ok=True)
    flags = {**GPU_FLAGS, **WORKLOADS[name](out, WORKLOAD_STEPS), 'max_length': 8192}
    if name != 'smollm':  # The model for the CPU would leave a GPU idle.
        flags['model'] = make_model(out / 'wide-model', 4096, 128)
    variants = variants_of(flags)
    if find_spec('flash_attn'):
        variants['flash-attn'] = Variant('stock', flags=dict(attn_impl='flash_attn', padding_free=True))
    compare(out, flags, variants, rounds)


def fill_the_card(out: Path) -> None:
    """With real cuDNN."""
    copies = {'stock': stock_copy(out / 'swift-stock'), 'patched': patched_copy(out / 'swift-patched')}
    search_path = os.pathsep.join(filter(None, [str(Path(__file__).parent.parent), os.environ.get('PYTHONPATH')]))
    flags = dict(GPU_FLAGS, learning_rate=1e-3, max_steps=STEPS)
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=Path, help='a new folder for the runs and their logs')
    parser.add_argument('--workload', choices=WORKLOADS, help='time this, beside flash-attn if that is installed')
    parser.add_argument('--rounds', type=int, default=1, help='of the workload')
    args = parser.parse_args()
    if args.workload:
        time_workload(args.out.resolve(), args.workload, args.rounds)
    else:
        fill_the_card(args.out.resolve())


if __name__ == '__main__':
    main()
