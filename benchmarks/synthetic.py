"""Made-up runs with known causes, written as records or as a console log. The tests use them too."""
from __future__ import annotations

import json
import numpy as np
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

CAUSES = ('data_order', 'new_shapes', 'data_loading', 'slow_rank', 'eval_or_save', 'unexplained')
Columns = dict[str, np.ndarray]


def _in_usual_steps(cost: np.ndarray) -> np.ndarray:
    """Of [rank, step]. A quick step of the run, on its slowest rank, becomes 1."""
    return cost / np.quantile(cost.max(0), 0.25)


def _fitted(lengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Linear in padded positions and in their squares: the very form that `explain` fits."""
    widths = lengths.max(-1)
    padded, area = 4 * widths.sum(-1), 4 * (widths**2).sum(-1)
    return 0.1 + 0.75 * padded / np.quantile(padded.max(0), 0.25) + 0.15 * area / np.quantile(area.max(0), 0.25)


def _tiles(lengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """A staircase: kernels work in whole tiles, here of 512 positions, which is half of a usual row."""
    return _in_usual_steps(np.ceil(lengths.max(-1) / 512).sum(-1))


def _floor(lengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The shorter half of the micro-batches cannot fill the device, so they all cost the same."""
    widths = lengths.max(-1)
    return _in_usual_steps(widths.clip(np.median(widths)).sum(-1))


def _cliff(lengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """The longest quarter of the micro-batches cost half as much again, as when the allocator must free and retry."""
    widths = lengths.max(-1)
    return _in_usual_steps((widths * np.where(widths > np.quantile(widths, 0.75), 1.5, 1)).sum(-1))


def _images(lengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """About half of the cost is in images, whose sizes no record has."""
    pixels = random.lognormal(0, 0.7, lengths.shape).sum((2, 3))
    return (_fitted(lengths, random) + _in_usual_steps(pixels)) / 2


def _neighbour(lengths: np.ndarray, random: np.random.Generator) -> np.ndarray:
    """Another job on the host comes and goes, every 20 steps on average, and slows all ranks by 25%."""
    is_there = np.cumsum(random.random(lengths.shape[1]) < 1 / 20) % 2
    return _fitted(lengths, random) * (1 + 0.25 * is_there)


# What a step costs each rank, in usual steps, given lengths of [rank, step, micro-batch, row].
COST_MODELS: dict[str, Callable[[np.ndarray, np.random.Generator], np.ndarray]] = {
    'fitted': _fitted,
    'tiles': _tiles,
    'floor': _floor,
    'cliff': _cliff,
    'images': _images,
    'neighbour': _neighbour,
}


def simulate(seed: int,
             causes: Mapping[str, float],
             steps: int = 0,
             ranks: int = 0,
             grouped: bool = False,
             model: str = 'fitted') -> Columns:
    """Arrays of [rank, step]. Each cause moves a step by its share of the usual one, up or down, at once or slowly.

    Every run has log-normal lengths, 2-8% noise on each rank, a slow wander of 1.5%, and a hiccup in 1% of steps.
    Under each of the `COST_MODELS` but `fitted`, the cost of a new shape also varies from step to step.
    """
    random = np.random.default_rng(seed)
    steps = steps or int(random.integers(120, 1200))
    ranks = ranks or int(random.choice([2, 4, 8] if 'slow_rank' in causes else [1, 2, 8]))
    usual, time = random.uniform(0.5, 30), np.linspace(0, 1, steps)

    def course(cause: str) -> np.ndarray:
        shape = time if random.random() < 0.5 else (time > random.uniform(0.25, 0.75)) * 1.
        size = causes.get(cause, 0)
        return abs(size) * (shape if size > 0 else 1 - shape)

    lengths = random.lognormal(6.5, random.uniform(0.1, 0.5), (ranks, steps, 4, 4))  # four micro-batches of four rows
    if grouped:
        for start in range(0, steps, 25):
            group = lengths[:, start:start + 25]
            group[...] = -np.sort(-group.reshape(ranks, -1)).reshape(group.shape)
    lengths = np.ceil(lengths * (1 + course('data_order'))[:, None, None])
    widths = lengths.max(-1)
    padded, area = 4 * widths.sum(-1), 4 * (widths**2).sum(-1)
    hidden = np.random.default_rng([seed, 1])  # Apart, so that a seed gives the same run under each model.
    work = COST_MODELS[model](lengths, hidden)
    new_shapes = random.binomial(4, np.exp(-time * random.uniform(3, 6)), (ranks, steps))
    plans = new_shapes if model == 'fitted' else new_shapes * hidden.lognormal(-0.125, 0.5, (ranks, steps))  # mean 1
    own = (work + abs(causes.get('new_shapes', 0)) * plans / 3 + course('unexplained')) * usual
    own[random.integers(ranks)] += course('slow_rank') * usual
    wander = np.convolve(random.normal(0, 0.015 * 30**0.5, steps + 29), np.ones(30) / 30, 'valid')
    own *= random.lognormal(wander, random.uniform(0.02, 0.08), (ranks, steps))
    own *= 1 + (random.random(steps) < 0.01) * random.uniform(0.5, 4, steps)
    data = (0.005 + course('data_loading')) * usual * random.lognormal(-0.1, 0.2, (ranks, steps))
    pauses = (0.05 + course('eval_or_save')) * usual * 10 * (np.arange(steps) % 10 == 9)
    columns = dict(tokens=lengths.sum((2, 3)), squares=(lengths**2).sum((2, 3)), padded=padded, area=area)
    columns.update(new_shapes=new_shapes, len_max=widths.max(-1), data_s=data, sync_s=data.max(0) - data)
    # A rank spends 40% of its own time outside backward, and waits for the slowest in backward.
    columns.update(compute_s=own.max(0), backward_s=own.max(0) - 0.4 * own, eval_s=pauses)
    return {name: np.broadcast_to(values, (ranks, steps)) for name, values in columns.items()}


def write_records(folder: Path, run: Columns) -> Path:
    (folder / 'diagnostics').mkdir(parents=True)
    ranks, steps = run['tokens'].shape
    fields = ','.join(f'"{name}":%.7g' for name in run)
    batch = json.dumps({'shape': [4, 900], 'new_shape': False, 'lengths': [900] * 4, 'hashes': ['0' * 16] * 4})
    lines = ('{"kind":"batch","time":1.0,"step":%d,"micro":1,' + batch[1:].replace(' ', '') + '\n'
             '{"kind":"step","time":1.0,"step":%d,' + fields + ',"sequences":16,"save_s":0,"host_mib":900}\n')
    for rank in range(ranks):
        with open(folder / 'diagnostics' / f'rank{rank}.jsonl', 'w') as file:
            print(json.dumps({'kind': 'start', 'time': 1, 'format': 1, 'rank': rank, 'world_size': ranks}), file=file)
            print(json.dumps({'kind': 'phase', 'time': 1, 'phase': 'train', 'step': 1, 'max_steps': steps}), file=file)
            rows = np.column_stack([values[rank] for values in run.values()]).tolist()
            file.writelines(lines % (step, step, *row) for step, row in enumerate(rows, 1))
            print(json.dumps({'kind': 'end', 'time': 1, 'step': steps}), file=file)
    return folder


def console_lines(seconds: np.ndarray, total: int, logging_steps: int = 5) -> Iterator[str]:
    """As stock ms-swift prints them."""
    for step, elapsed in enumerate(np.cumsum(seconds).tolist(), 1):
        hours, minutes, whole = int(elapsed // 3600), int(elapsed // 60 % 60), int(elapsed % 60)
        clock = f'{hours}:' * bool(hours) + f'{minutes:02}:{whole:02}'
        yield f'\rTrain: {100 * step // total:3}%|███       | {step}/{total} [{clock}<10:00, {elapsed / step:.2f}s/it]'
        if step % logging_steps == 0:
            line = {'loss': 1.25, 'grad_norm': 0.5, 'learning_rate': 1e-5, 'global_step/max_steps': f'{step}/{total}'}
            line.update({
                'elapsed_time': f'{hours}h {minutes}m {whole}s',
                'train_speed(s/it)': round(elapsed / step, 3)
            })
            yield f'\r{line}\n'
