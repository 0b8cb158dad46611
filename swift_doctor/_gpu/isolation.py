"""Calls a function in a process group of its own, with a time limit. Only a new process is free of cuDNN's plans."""
from __future__ import annotations

import multiprocessing
import os
import signal
import sys
import threading
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple

from .result import Failed, NotRun, quoted

# The user's settings of the patch would change what is measured, and those of a launcher would start more ranks.
_DROPPED = ('SWIFT_', 'NPROC_PER_NODE', 'NNODES', 'NODE_RANK', 'RANK', 'LOCAL_RANK', 'WORLD_SIZE', 'LOCAL_WORLD_SIZE')
_SECONDS_TO_END = 20


class Call(NamedTuple):
    function: str  # `module:name`
    arguments: Sequence[Any]
    variables: Mapping[str, str]
    console: Path


def resolved(function: str) -> Any:
    module, name = function.split(':')
    return getattr(import_module(module, __package__), name)


def preload(modules: Sequence[str]) -> None:
    """They are imported once for all calls. None may start CUDA, which a forked process could not use."""
    multiprocessing.get_context('forkserver').set_forkserver_preload(list(modules))


def isolated(call: Call, seconds: float) -> Any:
    """Raises `NotRun`, `Failed` or `TimeoutError`. Nothing that the call has started outlives it."""
    context = multiprocessing.get_context('forkserver')
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(call, sender))
    process.start()
    sender.close()
    try:
        if not wait([receiver, process.sentinel], seconds):
            raise TimeoutError
        try:
            answer = receiver.recv() if receiver.poll() else None
        except EOFError:
            answer = None
        if answer is None:
            process.join(_SECONDS_TO_END)
            raise Failed(f'the process ended with code {process.exitcode}')
    finally:
        receiver.close()
        _end(process)
    if isinstance(answer, Exception):
        raise answer
    return answer


def _end(process: Any) -> None:
    with suppress(ProcessLookupError, PermissionError):  # It has ended, or has no group yet.
        os.killpg(process.pid, signal.SIGKILL)
    process.kill()
    process.join(_SECONDS_TO_END)


def _answer(call: Call, sender: Connection) -> None:
    os.setpgid(0, 0)
    threading.Thread(target=_end_with_the_leader, daemon=True).start()
    multiprocessing.set_start_method('fork', force=True)  # as in a run of its own; its locks then leave nothing behind
    with call.console.open('ab') as console:
        for descriptor in (1, 2):
            os.dup2(console.fileno(), descriptor)
    for name in [name for name in os.environ if name.startswith(_DROPPED)]:
        del os.environ[name]
    os.environ.update(call.variables)
    try:
        answer = resolved(call.function)(*call.arguments)
    except (NotRun, Failed) as reason:
        answer = reason
    except Exception as error:
        traceback.print_exc()
        answer = Failed(quoted(f'{type(error).__name__}: {error}'))
    sys.stdout.flush()
    sys.stderr.flush()
    sender.send(answer)


def _end_with_the_leader() -> None:
    """If the command is killed, nobody else would free the card."""
    if leader := multiprocessing.parent_process():
        leader.join()
        os.killpg(0, signal.SIGKILL)
