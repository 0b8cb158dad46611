"""Draws a report: step time with its causes, lengths and memory, over the steps."""
from __future__ import annotations

import numpy as np
from matplotlib.figure import Figure
from pathlib import Path
from typing import Any

from ..errors import DoctorError
from .failure import MEMORY_NAMES
from .render import CAUSE_NAMES
from .report import Report

MOST_POINTS = 600
_COLOURS = {
    'data_order': '#56b4e9',
    'new_shapes': '#e69f00',
    'data_loading': '#009e73',
    'slow_rank': '#cc79a7',
    'eval_or_save': '#f0e442',
}


def draw(report: Report, path: Path) -> None:
    timeline = report.timeline
    if not len(timeline.steps):
        raise DoctorError('There are no step times to draw.')
    starts = np.arange(0, len(timeline.steps), -(-len(timeline.steps) // MOST_POINTS))

    def thinned(values: np.ndarray) -> np.ndarray:
        return np.add.reduceat(values.astype(float), starts) / np.diff(starts, append=len(values))

    memory = {MEMORY_NAMES[name]: values for name, values in timeline.memory.items()}
    panels = {label: series for label, series in (('tokens a row', timeline.lengths), ('MiB', memory)) if series}
    figure = Figure(figsize=(10, 3.4 + 1.6 * len(panels)), layout='constrained')
    axes = figure.subplots(1 + len(panels), sharex=True, squeeze=False, height_ratios=[2] + [1] * len(panels))[:, 0]
    steps = thinned(timeline.steps)
    parts = report.speed.parts.causes
    causes = {name: thinned(parts[name]) for name in _COLOURS if name in parts and parts[name].any()}
    if causes:
        axes[0].fill_between(steps, thinned(timeline.total), color='#dddddd', linewidth=0, label='fixed or unexplained')
        labels, colours = [CAUSE_NAMES[name] for name in causes], [_COLOURS[name] for name in causes]
        axes[0].stackplot(steps, *causes.values(), labels=labels, colors=colours, linewidth=0)
    axes[0].plot(steps, thinned(timeline.total), color='black', linewidth=0.9, label='step time')
    axes[0].set_ylabel('seconds a step')
    for axis, (label, series) in zip(axes[1:], panels.items()):
        for name, values in series.items():
            axis.plot(steps, thinned(values), linewidth=0.9, label=name)
        axis.set_ylabel(label)
    for axis in axes:
        _mark_events(axis, report, labelled=axis is axes[0])
        axis.set_ylim(0, axis.get_ylim()[1] * 1.05)
        axis.spines[['top', 'right']].set_visible(False)
        axis.legend(loc='upper left', bbox_to_anchor=(1, 1), frameon=False)
    axes[-1].set_xlabel('step')
    cause = report.speed.pattern_cause
    likely = '' if report.speed.measured else 'likely '
    axes[0].set_title(
        f'Speed: {report.speed.trend}' + (f' ({likely}{CAUSE_NAMES[cause]})' if cause else ''), loc='left')
    try:
        figure.savefig(path, dpi=110, format=path.suffix[1:] or 'png')
    except ValueError as error:
        raise DoctorError(f'Cannot write {path}: {error}') from error


def _mark_events(axis: Any, report: Report, labelled: bool) -> None:
    for i, fallback in enumerate(report.fallbacks):
        if fallback['step'] is not None:
            label = 'cuDNN fallback' if labelled and i == 0 else None
            axis.axvline(fallback['step'], color='#0072b2', linestyle='--', label=label)
    if report.failure and report.failure.step:
        label = f'failure: {report.failure.kind.name or "unknown"}' if labelled else None
        axis.axvline(report.failure.step, color='#d55e00', linewidth=2, label=label)
