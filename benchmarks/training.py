"""Step time and peak memory of `swift sft`: stock, patched, two other remedies, and no padding at all (the limit)."""
from __future__ import annotations

import argparse
import random
import statistics
import tempfile
from collections import defaultdict
from pathlib import Path
from tqdm import tqdm
from typing import Any

from swift_doctor.demo._launch import SftRun, patched_copy, stock_copy
from swift_doctor.demo.workload import CPU_FLAGS, make_dataset, make_model, write_jsonl
from .common import measure, print_table, spread

ONE_TOKEN_WORDS = 'the of and to in is that it for on with as was by at from this have or one'.split()
TEMPLATE_TOKENS = 50


def workload(name: str, folder: Path) -> dict[str, Any]:
    data = folder / 'rows.jsonl'
    if name == 'smollm':
        lengths = (1200, 1400, 1600, 1800)  # What four draws from 1,000-2,000 give on average.
        texts = [' '.join(random.Random(n).choices(ONE_TOKEN_WORDS, k=n - TEMPLATE_TOKENS)) for n in lengths]
        write_jsonl(data, ({'query': 'Go on.', 'response': text} for text in texts))
        model = dict(model='HuggingFaceTB/SmolLM2-135M-Instruct', model_type='llama', template='chatml')
        return dict(model, dataset=data, tuner_type='lora', max_steps=1, per_device_train_batch_size=4)
    shortest, longest, steps = (1000, 4000, 4) if name == 'long' else (60, 128, 150)
    make_dataset(data, 4 * steps, shortest - TEMPLATE_TOKENS, longest - TEMPLATE_TOKENS)
    return dict(
        model=make_model(folder / 'model', 256, 64), dataset=data, max_steps=steps, per_device_train_batch_size=4)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('workload', choices=['long', 'smollm', 'short'])
    parser.add_argument('--rounds', type=int, default=5)
    args = parser.parse_args()
    seconds, peaks, losses = defaultdict(list), defaultdict(list), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        flags = {**CPU_FLAGS, **workload(args.workload, folder), 'max_length': 8192}
        copies = {'stock': stock_copy(folder / 'stock'), 'patched': patched_copy(folder / 'patched')}
        variants: dict[str, tuple[str, str, dict[str, Any]]] = {
            'stock': ('stock', '', {}),
            'patched (auto)': ('patched', 'auto', {}),
            'cuDNN switched off': ('patched', 'no_cudnn', {}),
            'padded to 128': ('stock', '', dict(external_plugins=Path(__file__).with_name('pad_to_128.py'))),
            'no padding': ('stock', '', dict(per_device_train_batch_size=1, gradient_accumulation_steps=4)),
        }
        names = list(variants)
        order = [name for i in range(args.rounds) for name in names[i % len(names):] + names[:i % len(names)]]
        for i, name in enumerate(tqdm(order, disable=None)):
            copy, guard, extra = variants[name]
            run = SftRun(copies[copy], folder / f'run{i}', {**flags, **extra}, {'SWIFT_SDPA_GUARD': guard})
            peaks[name].append(measure(run.command, run.environment)[1])
            last = run.logged_steps()[-1]
            seconds[name].append(last['train_speed(s/it)'])
            losses[name] = last['loss']
    limit = statistics.median(seconds['no padding'])
    print_table(['Variant', 'Seconds a step', 'Speed over stock', 'Share of the limit', 'Peak MB', 'Last loss'], [[
        name,
        spread(seconds[name], 3),
        spread([stock / own for stock, own in zip(seconds['stock'], seconds[name])]),
        f'{limit / statistics.median(seconds[name]):.0%}',
        spread(peaks[name], 0),
        f'{losses[name]:.6f}',
    ] for name in names])


if __name__ == '__main__':
    main()
