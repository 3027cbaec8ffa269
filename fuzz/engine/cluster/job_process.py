"""Runs the tasks of one Dask worker thread. The worker has threads, so it cannot safely fork."""

import contextlib
import os
import pickle
import socket
import sys
import tempfile
import time
import traceback
from pathlib import Path

from opwitness.errors import OpwitnessError
from opwitness.oracles.loading.import_log import ImportLog
from opwitness.system import child

# Exit after this long without a task, since a run that was killed cannot tell us to stop.
_IDLE_SECONDS = 120


def main(descriptor: int) -> None:
    child.follow_parent()
    channel = socket.socket(fileno=descriptor)
    channel.settimeout(_IDLE_SECONDS)
    context = None
    modules: dict[str, str | None] = {}  # Cumulative, since earlier imports affect each result.
    with (
        tempfile.TemporaryDirectory(prefix="opwitness-") as folder,
        contextlib.suppress(EOFError, OSError),
    ):
        shipment, root = pickle.loads(child.receive(channel)), Path(folder, "files").resolve()
        imported = ImportLog(Path(folder, "imports"), root, shipment.packages)
        sys.meta_path.insert(0, imported)
        while True:
            task, seconds, arguments = pickle.loads(child.receive(channel))
            try:
                context = context or shipment.set_up(root)
                deadline = None if seconds is None else time.time() + seconds
                result = task(context, deadline, *arguments)
            except OpwitnessError as error:
                first, *others = error.lines
                result = OpwitnessError(f"on {socket.gethostname()}: {first}", *others)
            except Exception:
                result = RuntimeError(traceback.format_exc())
            modules |= imported.take()
            child.send(channel, pickle.dumps((result, modules)))


if __name__ == "__main__":
    main(int(sys.argv[1]))
    os._exit(0)
