"""`check --rehearse` on a GPU: does its peak memory foretell the run's, and does it find a late failure early?"""
from __future__ import annotations

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path

from swift_doctor.demo._launch import SftRun, stock_copy
from swift_doctor.demo.workload import CPU_FLAGS, make_model, make_row, to_argv, write_jsonl
from .common import print_table

STEPS, BATCH_SIZE, ROW_BYTES = 240, 4, 800
# The long row comes in the last step. Eager attention needs memory by its square: 1 GiB a matrix, or over 200.
LONG_ROWS = {'fits': 4_000, 'too long for the card': 60_000}


def compare(name: str, size: int, out: Path) -> list[object]:
    count, folder = STEPS * BATCH_SIZE, out / str(size)
    folder.mkdir()
    rows = (make_row(line, size if line == count else ROW_BYTES) for line in range(1, count + 1))
    flags = dict(CPU_FLAGS, model=out / 'model', dataset=write_jsonl(folder / 'rows.jsonl', rows), attn_impl='eager')
    flags.update(max_steps=STEPS, per_device_train_batch_size=BATCH_SIZE, max_length=2 * size)
    flags.update(dataset_shuffle=False, train_dataloader_shuffle=False)
    flags.update(use_cpu=False, torch_dtype='bfloat16', bf16=True)
    run, start = SftRun(out / 'stock', folder / 'run', flags), time.perf_counter()
    check = [sys.executable, '-m', 'swift_doctor', 'check', '--rehearse', '--json', '--', 'swift', 'sft']
    answer = subprocess.run([*check, *to_argv(flags)], env=run.environment, stdout=subprocess.PIPE, check=True)
    rehearsal, rehearsed = json.loads(answer.stdout)['rehearsal'], time.perf_counter()
    with run.started(folder / 'run.log') as process:
        process.wait()
    logs = run.logged_steps()
    return [
        name,
        'passed' if rehearsal['passed'] else rehearsal['failure']['headline'],
        rehearsal['memory'] and rehearsal['memory']['peak_mib'],
        f'{rehearsed - start:.0f}',
        f'died at step {len(logs) + 1}' if process.returncode else 'finished',
        f'{max((line.get("memory(GiB)", 0) for line in logs), default=0) * 1024:.0f}',
        f'{time.perf_counter() - rehearsed:.0f}',
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('out', type=Path, help='a new folder for the runs and their logs')
    out = parser.parse_args().out.resolve()
    stock_copy(out / 'stock')
    make_model(out / 'model', 1024, 128)
    print_table(['Last row', 'Rehearsal', 'Peak MiB', 'Seconds', 'Run', 'Peak MiB', 'Seconds'],
                [compare(name, size, out) for name, size in LONG_ROWS.items()])


if __name__ == '__main__':
    main()
