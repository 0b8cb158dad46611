"""A diagnosis as JSON. It has all that the text says. Each field is a promise: add, and never change."""
from __future__ import annotations

from ..text import one_line
from ._findings import Diagnosis, Failure, SpeedVerdict, Symptom
from ._wording import paragraph, word

_EVIDENCE_CHARS = 600


def as_json(diagnosis: Diagnosis) -> dict[str, object]:
    recoveries = [{'rank': each.rank, 'step': each.step} for each in diagnosis.recoveries]
    return {
        'state': diagnosis.state,
        'step': diagnosis.step,
        'max_steps': diagnosis.max_steps,
        'speed': dict(_speed(diagnosis.speed), unit='logged_line' if diagnosis.timeline.counts_lines else 'step'),
        'failure': None if diagnosis.failure is None else _failure(diagnosis.failure),
        'health': list(map(_symptom, diagnosis.health)),
        'fallbacks': recoveries,
        'notes': list(map(word, diagnosis.notes)),
    }


def _symptom(symptom: Symptom) -> dict[str, object]:
    return {'kind': symptom.kind, 'certainty': symptom.finding.certainty.value, 'text': word(symptom.finding)}


def _speed(speed: SpeedVerdict) -> dict[str, object]:
    return {
        'trend': speed.trend,
        'cause': speed.cause,
        'pattern': speed.pattern,
        'pattern_cause': speed.pattern_cause,
        'is_data_order': speed.is_data_order,
        'measured': speed.measured,
        'certainty': speed.certainty.value,
        'indistinct': ['new_shapes', speed.parts.like_new_shapes] if speed.parts.like_new_shapes else [],
        'is_noisy': speed.is_noisy,
        'mean_s': speed.seconds,
        'step_s': speed.step_seconds,
        'pause_s': None if speed.seconds is None else speed.pause_seconds,
        'before_s': speed.before,
        'after_s': speed.after,
        'after_steps': None if speed.steps is None else list(speed.steps),
        'period_steps': speed.period,
        'change_s': speed.changes,
        'data_order_change_s': speed.length_changes,
        'large_shares': speed.standing_costs,
        'slow_rank': speed.slow_rank,
        'reason': None if speed.reason is None else word(speed.reason),
        'check': None if speed.check is None else word(speed.check),
    }


def _step_bound(failure: Failure) -> str | None:
    if failure.step is None:
        return None
    return 'exact' if failure.step_is_exact else 'or_earlier' if failure.is_first_sight else 'or_later'


def _failure(failure: Failure) -> dict[str, object]:
    return {
        'kind': failure.kind,
        'cause': failure.cause,
        'certainty': failure.headline.certainty.value,
        'headline': word(failure.headline),
        'step': failure.step,
        'rank': failure.rank,
        'phase': failure.phase,
        'micro_batch': failure.micro,
        'step_is_exact': failure.step_is_exact,
        'step_bound': _step_bound(failure),
        'evidence': one_line(word(failure.evidence), _EVIDENCE_CHARS),
        'meaning': paragraph(failure.meaning) or None,
        'findings': list(map(word, failure.details)),
        'remedies': list(map(word, failure.remedies)),
    }
