"""The command line. Each command imports what it needs, so that `explain` starts fast and without torch."""
from __future__ import annotations

import argparse
import io
import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ._catalogue import say
from ._commands import compare, explain
from ._commands.console import note, show
from ._commands.needs import require_folder_of, require_stack
from .errors import DoctorError
from .text import json_text

if TYPE_CHECKING:
    from ._replay.places import Moved


def _apply(args: argparse.Namespace) -> None:
    from .patching import operations
    from .patching._copy import make_copy
    from .patching._requirements import require_patchable_copy
    from .patching.target import NEWEST_TESTED, Target
    target = Target.find(args.target)
    if args.copy_to:
        require_patchable_copy(target)
        copy = make_copy(target, args.copy_to)
        if copy.refreshed:
            show(f'The copy was out of date. It now follows {target}.')
        target = copy.target
    show(f'Applied the patch to {target}.' if operations.apply(target) else f'Already applied to {target}.')
    if args.copy_to:
        show(f'Train with: PYTHONPATH={shlex.quote(str(target.package.parent))} swift sft ...')
    if target.release > NEWEST_TESTED:
        note(f'the anchors were found, but {target.version} is newer than any tested release.')


def _revert(args: argparse.Namespace) -> None:
    from .patching import operations
    from .patching.target import Target
    target = Target.find(args.target)
    show(f'Reverted {target}.' if operations.revert(target) else f'Nothing to revert in {target}.')


def _status(args: argparse.Namespace) -> None:
    from .patching._status import examine
    from .patching.operations import STATES
    from .patching.target import Target
    target = Target.find(args.target)
    status = examine(target)
    show('\n'.join([f'{status.state}: {target}', STATES[status.state], *status.details]))


def _demo(args: argparse.Namespace) -> None:
    from .demo.story import run_demo
    run_demo(args.out)


def _moved(args: argparse.Namespace) -> Moved:
    from ._replay.places import Moved
    return Moved.of(args.dataset, args.model)


def _rows(args: argparse.Namespace) -> None:
    if (args.longest or args.line) and not args.skip_file:
        raise DoctorError(say('cli.needs_skip_file'))
    if args.validation and args.step:
        raise DoctorError(say('cli.validation_has_no_step'))
    require_stack('rows')
    from .rows._listing import Question
    from .rows.lookup import _answer
    from .rows.output import to_json, to_text, write_skip_file
    question = Question(args.step, args.rank, args.validation, args.full, args.encode_all, bool(args.skip_file))
    listing = _answer(args.run, question, _moved(args), note)
    show(json_text(to_json(listing)) if args.json else to_text(listing))
    for remark in listing.notes:
        note(remark)
    if args.skip_file:
        note(write_skip_file(listing, args.skip_file, args.longest, args.line))
    if listing.problem:
        raise DoctorError(listing.problem)


def _check(args: argparse.Namespace) -> None:
    require_stack('check')
    require_folder_of(args.plot)
    from ._check.check import Request, check
    from ._check.output import as_json, as_text
    report = check(Request(args.words, args.ranks, args.sample, args.rehearse, args.dataset, args.model), note)
    show(json_text(as_json(report)) if args.json else as_text(report))
    if args.plot:
        from ._check.plot import save_plot
        save_plot(report, args.plot)


def _export(args: argparse.Namespace) -> None:
    from .export.series import export
    show('\n'.join(export(args.target, args.out)))


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f'{text!r} is not a whole number from 1 up')
    return int(text)


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog='swift-doctor', description='Patch ms-swift to survive cuDNN attention failures, and explain its runs.')
    commands = parser.add_subparsers(required=True, metavar='COMMAND')

    def command(name: str, run: Callable[[argparse.Namespace], object], summary: str) -> Callable[..., object]:
        sub = commands.add_parser(name, help=summary, description=summary)
        sub.set_defaults(run_command=run)
        return sub.add_argument

    def add_places(add: Callable[..., object]) -> None:
        add('--dataset', nargs='+', metavar='FILE', help='where the dataset files are now')
        add('--model', metavar='DIR', help='where the tokenizer is now')

    apply = command('apply', _apply, 'patch the installed ms-swift')
    for add in (apply, command('revert', _revert, 'remove the patch'), command('status', _status, 'is it patched?')):
        add('--target', type=Path, metavar='DIR', help='a checkout or a copy, instead of the installed ms-swift')
    apply('--copy-to', type=Path, metavar='DIR', help='leave it alone, and write a patched copy to DIR/swift')

    add = command('demo', _demo, 'train stock beside patched on a tiny model, with cuDNN simulated')
    add('--out', type=Path, metavar='DIR', help='keep the runs, their logs and the plot in this new folder')

    add = command('explain', explain.run, 'say why the speed changed and what killed the run')
    add('paths', nargs='+', metavar='PATH', help='a run folder, its parent, a console log, or - for standard input')
    add('--json', action='store_true', help='print JSON')
    add('--plot', type=Path, metavar='FILE', help='draw step time, lengths and memory (.png, .svg or .pdf)')
    add('--replay', action='store_true', help='for a run that was not patched: rebuild the lengths of each step')
    add_places(add)

    add = command('compare', compare.run, 'say why one run is faster than another')
    add('a', metavar='A', help='a run folder, its parent, or a console log')
    add('b', metavar='B', help='the same, of the other run')
    add('--json', action='store_true', help='print JSON')
    add('--plot', type=Path, metavar='FILE', help='draw one run over the other (.png, .svg or .pdf)')

    add = command('rows', _rows, 'list the dataset rows of the fatal micro-batch, or of any step')
    add('run', nargs='+', metavar='RUN', help='a run folder or its parent, and its console log; for each node')
    add('--step', type=_count, metavar='N', help='this step, instead of the fatal micro-batch')
    add('--rank', type=int, metavar='R', help='only this rank')
    add('--validation', action='store_true', help='the rows of evaluation, instead of those of a step')
    add('--full', action='store_true', help='print whole rows')
    add('--json', action='store_true', help='print JSON')
    add('--encode-all', action='store_true', help='of a lazy dataset too, to find the row that replaced a bad one')
    add_places(add)
    add('--skip-file', type=Path, metavar='FILE', help='add the rows to this file, for SWIFT_SKIP_ROWS')
    add('--longest', type=_count, metavar='N', help='skip only the N longest')
    add('--line', nargs='+', metavar='[FILE:]LINE', help='skip only the rows at these lines')

    add = command('check', _check, 'before a run: its steps, padding, heaviest micro-batches and bad rows')
    add('words', nargs='+', metavar='WHAT', help='-- [NAME=value...] swift sft ARGS..., a config file, or a run folder')
    add('--ranks', type=_count, metavar='N', help='on all nodes together (default: NPROC_PER_NODE x NNODES)')
    add('--rehearse', action='store_true', help='then train for a few steps on the heaviest micro-batches')
    add('--sample', type=_count, metavar='N', help='of a lazy dataset, encode only about N rows')
    add('--json', action='store_true', help='print JSON')
    add('--plot', type=Path, metavar='FILE', help='draw the lengths over the steps (.png, .svg or .pdf)')
    add_places(add)

    add = command('export', _export, 'write the patch series and the PR text for ms-swift')
    add('--target', type=Path, required=True, metavar='CHECKOUT', help='the checkout to write them against')
    add('--out', type=Path, required=True, metavar='DIR', help='where to write *.patch and PR.md')
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors='backslashreplace')
    args = build_parser().parse_args(argv)
    try:
        args.run_command(args)
        sys.stdout.flush()
    except BrokenPipeError:  # `| head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except (DoctorError, OSError) as error:
        note(f'error: {error}')
        return 1
    except KeyboardInterrupt:
        note('interrupted')
        return 130
    return 0
