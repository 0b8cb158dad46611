# Copyright (c) ModelScope Contributors. All rights reserved.
# diagnostics: fallback
"""The environment variables. A mistyped value costs a warning, never the run."""
import os
from dataclasses import dataclass, field
from typing import Optional

from .messages import _OFF, _ON, read_choice, warn

_LONGEST_WAIT = 1e8  # Three years: more would overflow the system's timers.  # feature: incidents
# without prevention: _GUARDS = ('auto', 'no_cudnn', 'off')
_GUARDS = ('auto', 'recover', 'no_cudnn', 'off')


def _read_switch(name: str) -> bool:
    return read_choice(name, ['1', '0']) == '1'


def _read_seconds(name: str) -> Optional[float]:  # feature: incidents
    text = os.environ.get(name, '').strip()
    if text.replace('.', '', 1).isdecimal():
        return min(float(text), _LONGEST_WAIT)
    if text.lower() in _OFF:
        return 0.
    if text and text.lower() not in _ON:
        warn(f'{name}={text!r} is not a number of seconds; following the step time instead')
    return None


@dataclass(frozen=True)
class Settings:
    """Making one reads the environment."""
    enabled: bool = field(default_factory=lambda: _read_switch('SWIFT_DIAGNOSTICS'))
    guard: str = field(default_factory=lambda: read_choice('SWIFT_SDPA_GUARD', _GUARDS))
    step_stats: bool = field(default_factory=lambda: _read_switch('SWIFT_STEP_STATS'))  # feature: statistics
    # feature: incidents
    stall_seconds: Optional[float] = field(default_factory=lambda: _read_seconds('SWIFT_STALL_SECONDS'))
    skip_file: Optional[str] = field(default_factory=lambda: os.environ.get('SWIFT_SKIP_ROWS'))  # feature: incidents
    # feature: padding_free
    padding_free: bool = field(default_factory=lambda: read_choice('SWIFT_PADDING_FREE', ['auto', '0']) == 'auto')

    @property
    def prevents(self) -> bool:  # feature: prevention
        """Only then are cuDNN's shapes bounded, which whatever brings new shapes relies on."""
        return self.guard in ('auto', 'no_cudnn')

    @property
    def watches(self) -> bool:  # feature: incidents or padding_free
        """False if all that watches a run was switched off, one by one."""
        return any([
            self.guard != 'off',
            self.step_stats,
            self.stall_seconds != 0,  # feature: incidents
        ])
