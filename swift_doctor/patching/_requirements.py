"""What a command needs of the user's environment. Installing swift-doctor brings neither ms-swift nor torch."""
from __future__ import annotations

import importlib.util
import sys

from ..errors import DoctorError
from ._change import hooked_files
from ._survey import Survey
from .target import Target

_OLDEST = (4, )  # 3.x has other modules. A newer or unknown version may well work.


def require_training_stack(command: str) -> Target:
    """Gives the installed ms-swift, without importing it or torch."""
    needs = f'`swift-doctor {command}` needs ms-swift 4.x and torch'
    way_out = 'Run it in the environment that you train in. `swift-doctor explain` needs neither.'
    try:
        target = Target.find()
    except DoctorError:
        raise DoctorError(f'{needs}, but ms-swift is not installed for {sys.executable}. {way_out}') from None
    if target.release and target.release < _OLDEST:
        raise DoctorError(f'{needs}, but found {target}. {way_out}')
    if importlib.util.find_spec('torch') is None:
        raise DoctorError(f'{needs}, but torch is not installed for {sys.executable}. {way_out}')
    return target


def require_patchable_copy(source: Target) -> None:
    """Refuses before anything is copied, and names the files in the source, where the user can correct them."""
    survey = Survey.of(source)
    hooked_files(survey)
    if survey.faults():
        survey.require_ours()
