"""How our processes end: at once on a signal, and never later than the process that started them."""

import os
import signal
import threading
import time
from contextlib import suppress

import psutil

from hoplight import files

PARENT = "HOPLIGHT_PARENT"  # the process that a rank or a command must not outlive


def terminate(number: int = signal.SIGTERM, *_: object) -> None:
    """Stop with the usual status for this signal. Files are written atomically, so the run resumes."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()
    for partial in list(files.unfinished):
        partial.unlink(missing_ok=True)
    os._exit(128 + number)


def end_with_signals_and_parent() -> None:
    """For a command's own process."""
    signal.signal(signal.SIGTERM, terminate)
    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:  # A shell ignores it for its background jobs.
        signal.signal(signal.SIGINT, terminate)
    if os.environ.get(PARENT) == str(os.getppid()) or "TORCHELASTIC_RUN_ID" in os.environ:
        die_with(os.getppid())
    elif PARENT in os.environ and not psutil.pid_exists(int(os.environ[PARENT])) and "LOCAL_RANK" in os.environ:
        terminate()  # It died while this rank was starting.
    os.environ[PARENT] = str(os.getpid())


def die_with(parent: int) -> None:
    """A parent that gets SIGKILL cannot stop its children, so they watch it."""

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            process = psutil.Process(parent)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.5)
        terminate()

    threading.Thread(target=watch, daemon=True).start()
