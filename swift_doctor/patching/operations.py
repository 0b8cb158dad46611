"""apply, revert and status. Any number may run at once, and a kill at any point leaves a working ms-swift."""
from __future__ import annotations

from collections.abc import Collection
from pathlib import Path

from ._change import change, hooked_files
from ._copy import make_copy
from ._status import examine
from ._survey import Survey
from .patch_set import FEATURES, added_files
from .target import Target

STATES = {
    'clean': 'The patch is not applied. `swift-doctor apply` applies it; an upgrade of ms-swift removes it.',
    'applied': 'The patch is applied and up to date.',
    'outdated': 'The patch differs from this release of swift-doctor. `swift-doctor apply` replaces it.',
    'partial': 'Part of the patch is missing, as after an upgrade or an interruption. `swift-doctor apply` mends it.',
    'edited': 'A line or a file of the patch was edited. `apply` and `revert` refuse, so that the edit is not lost.',
    'conflict': 'A file has conflict markers from git, so ms-swift may not start. `apply` and `revert` refuse.',
    'broken': 'A file of ms-swift is not valid Python, so it cannot train. `apply` and `revert` refuse.',
    'included': 'The diagnostics, or some of them, are a part of this ms-swift. `apply` and `revert` refuse.',
    'unsupported': 'This version is not supported: the patch needs ms-swift 4.x. `swift-doctor explain` still works.',
}


def patched_files(target: Target, features: Collection[str] = FEATURES) -> dict[str, bytes]:
    """Every file that the patch adds or changes, as it will be, in the order to write them."""
    return {**added_files(features), **hooked_files(Survey.of(target), features)}


def status(target: Target) -> str:
    """A key of `STATES`."""
    return examine(target).state


def apply(target: Target) -> bool:
    """Says whether anything had to change."""
    return change(target, patched=True)


def revert(target: Target) -> bool:
    """Says whether anything had to change."""
    return change(target, patched=False)


def copy_to(source: Target, folder: Path) -> Target:
    """Gives `folder/swift`, a writable copy. One that is already there follows the source, and keeps its edits."""
    return make_copy(source, folder).target
