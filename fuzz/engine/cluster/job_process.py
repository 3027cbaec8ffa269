"""The process that does one worker thread's tasks. A Dask worker has threads, so must not fork."""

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

# If the run was killed, nobody tells us to stop.
_IDLE_SECONDS = 120


def main(descriptor: int) -> None:
    child.follow_parent()
    channel = socket.socket(fileno=descriptor)
    channel.settimeout(_IDLE_SECONDS)
    context = None
    modules: dict[str, str | None] = {}  # Every result may depend on those of earlier tasks.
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
                result = task(
                    context, None if seconds is None else time.time() + seconds, *arguments
                )
            except OpwitnessError as error:
                result = OpwitnessError(f"on {socket.gethostname()}: {error}")
            except Exception:
                result = RuntimeError(traceback.format_exc())
            modules |= imported.take()
            child.send(channel, pickle.dumps((result, modules)))


if __name__ == "__main__":
    main(int(sys.argv[1]))
    os._exit(0)
