"""A fork server that loads a user's code, so that the side effects never reach the run.

It is a fork of this process, and its sandboxes are forks of it. Threads do not survive a fork, so
code that starts any as it loads is loaded by each sandbox instead. If this process has loaded such
code itself, the fork server is a new interpreter.
"""

import contextlib
import gc
import os
import socket
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, NoReturn

from opwitness.errors import OpwitnessError
from opwitness.oracles.loading.import_log import ImportLog
from opwitness.oracles.loading.imports import Effects, Imports, Watch, end_torch_threads
from opwitness.oracles.pytorch.fake_calls import warm_up
from opwitness.oracles.sandbox import fork_server
from opwitness.system import child

_MAIN = (
    "import sys; sys.path[:] = sys.argv[2:]; "
    "from opwitness.oracles.loading.fork_server import main; main(int(sys.argv[1]))"
)

Spawn = Callable[[object, socket.socket, socket.socket], int]


class Loaded(NamedTuple):
    function: child.Function
    description: Any = None  # Sent to the parent, so it must be picklable.


class _Recipe(NamedTuple):
    load: Callable[[], Loaded]
    imports: Imports
    is_reference: bool
    folder: Path
    loads_late: bool = False  # Each sandbox loads the code, and the fork server does not.
    reports: bool = False  # Show what the code prints, and send back its description and effects.
    warms_up: bool = True  # A new interpreter first makes a fake call, for its forks' sake.


class LoadingForkServer(fork_server.ForkServer):
    """Runs `imports` and then `load`, which must be picklable. Errors call the code `name`.

    `spawn` starts it elsewhere than in this process or a new interpreter. It is given what
    `receive_recipe` reads, and both ends of the control socket.
    """

    def __init__(
        self,
        name: str,
        load: Callable[[], Loaded],
        imports: Imports,
        *,
        is_reference: bool = False,
        spawns: bool = False,
        loads_late: bool = False,
        warms_up: bool = True,
        spawn: Spawn | None = None,
    ) -> None:
        super().__init__()
        self._name, self._is_ours = name, spawn is None
        spawns = spawns or imports.spawns or imports.left_threads
        self._start = spawn or (_new_interpreter if spawns else None)
        loads_late = loads_late or imports.left_threads
        self._recipe = _Recipe(load, imports, is_reference, Path.cwd(), loads_late, False, warms_up)

    def describe(self) -> tuple[Any, Effects]:
        """Load the code in a temporary process, and return its description and side effects."""
        control, far_end = socket.socketpair()
        with control, far_end:
            recipe = self._recipe._replace(loads_late=False, reports=True)
            pid, (description, effects) = self._run(recipe, control, far_end)
            fork_server.end_process(pid)
        return description, effects

    def _spawn(self, far_end: socket.socket) -> int:
        return self._run(self._recipe, self._control, far_end)[0]

    def _run(
        self, recipe: _Recipe, control: socket.socket, far_end: socket.socket
    ) -> tuple[int, Any]:
        """Start the process, wait until it is ready, and return its pid and first message."""
        if self._start:
            logs = [finder for finder in sys.meta_path if isinstance(finder, ImportLog)]
            pid = self._start((recipe, logs), control, far_end)
        else:
            pid = fork_server.fork(partial(serve, recipe, far_end))
        far_end.close()
        try:
            return pid, _unless_error(fork_server.receive_from(pid, control))
        except (EOFError, ConnectionError):
            ending = fork_server.describe_exit(fork_server.end_process(pid))
            ending = ending if self._is_ours else "died"  # Only a parent learns how.
            raise OpwitnessError(f"{self._name} {ending} as it loaded") from None
        except BaseException:
            fork_server.end_process(pid)
            raise

    def await_ready(self, channel: socket.socket, pid: int) -> None:
        if self._recipe.loads_late:
            with contextlib.suppress(EOFError):  # Waiting for its first call will show how it died.
                _unless_error(fork_server.receive_from(pid, channel))


def _unless_error(message: Any) -> Any:
    if isinstance(message, OpwitnessError):
        raise message
    return message


def _new_interpreter(recipe: object, control: socket.socket, far_end: socket.socket) -> int:
    far_end.set_inheritable(True)
    command = [sys.executable, "-P", "-c", _MAIN, str(far_end.fileno()), *sys.path]
    # Give it its own process group, so that Ctrl-C cannot reach it before it ignores SIGINT.
    pid = os.posix_spawn(command[0], command, os.environ, setpgroup=0)
    far_end.close()
    with contextlib.suppress(ConnectionError):  # Waiting for its answer will show how it died.
        child.send(control, recipe)
    return pid


def main(descriptor: int) -> NoReturn:
    child.follow_parent()
    control = socket.socket(fileno=descriptor)
    control.set_inheritable(False)
    recipe = receive_recipe(control)
    if recipe.warms_up:
        warm_up()
    recipe.imports.records()
    child.keep_freed_memory()
    serve(recipe, control)


def receive_recipe(control: socket.socket) -> _Recipe:
    received: tuple[_Recipe, list[ImportLog]] = child.receive(control)
    recipe, logs = received
    others = [finder for finder in sys.meta_path if not isinstance(finder, ImportLog)]
    sys.meta_path[:] = [*logs, *others]
    return recipe


def load_ahead(recipe: _Recipe) -> None:
    """Load the imports into a process whose forks will `serve`. They report any error."""
    if not recipe.loads_late:
        with contextlib.suppress(OpwitnessError):
            os.chdir(recipe.folder)
            recipe.imports.load_ahead()
        end_torch_threads()


def serve(recipe: _Recipe, control: socket.socket) -> NoReturn:
    child.follow_parent()
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    if not recipe.reports:
        os.dup2(nowhere, 2)
    os.dup2(2, 1)
    if recipe.loads_late:
        gc.freeze()
        child.send(control, None)
        child.fork_and_load(lambda channel: _load(recipe, channel), control)
    function = _load(recipe, control)
    gc.freeze()
    child.fork_on_request(function, control)


def _load(recipe: _Recipe, channel: socket.socket) -> child.Function:
    """Load the code, and tell the parent that it is ready, or why it failed."""
    try:
        os.chdir(recipe.folder)
        recipe.imports.enter(is_reference=recipe.is_reference)
        watch = Watch(recipe.imports.records, custom_ops_only=True) if recipe.reports else None
        loaded = recipe.load()
        if not recipe.loads_late:
            end_torch_threads()
        report = watch and (loaded.description, watch.effects())
    except BaseException as error:
        cause = f"loading raised {type(error).__name__}: {error}"
        lines = error.lines if isinstance(error, OpwitnessError) else cause.splitlines()
        child.flush_streams()
        child.send(channel, OpwitnessError(*lines))
        os._exit(1)
    child.flush_streams()
    child.send(channel, report)
    return loaded.function
