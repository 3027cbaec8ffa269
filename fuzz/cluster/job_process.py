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
from opwitness.system import child

# If the run was killed, nobody tells us to stop.
_IDLE_SECONDS = 120


def main(descriptor: int) -> None:
    child.follow_parent()
    channel = socket.socket(fileno=descriptor)
    channel.settimeout(_IDLE_SECONDS)
    bench = None
    with (
        tempfile.TemporaryDirectory(prefix="opwitness-") as folder,
        contextlib.suppress(EOFError, OSError),
    ):
        shipment = pickle.loads(child.receive(channel))
        while True:
            task, seconds, arguments = pickle.loads(child.receive(channel))
            try:
                bench = bench or shipment.set_up(Path(folder))
                result = task(bench, None if seconds is None else time.time() + seconds, *arguments)
            except OpwitnessError as error:
                result = OpwitnessError(f"on {socket.gethostname()}: {error}")
            except Exception:
                result = RuntimeError(traceback.format_exc())
            child.send(channel, pickle.dumps(result))


if __name__ == "__main__":
    main(int(sys.argv[1]))
    os._exit(0)
