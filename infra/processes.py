"""Start and stop child processes that do not outlive their parent."""

import ctypes
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

_PR_SET_PDEATHSIG = 1


def spawn_process(
    command: Sequence[str | Path], log_path: Path, environment: Mapping[str, str] | None = None
) -> subprocess.Popen[bytes]:
    """Start `command` with the environment `environment`, and append its stdout and stderr to the file `log_path`.

    The child runs in a new session, so Ctrl-C signals only the parent, which then controls the shutdown order. On
    Linux, the child is killed when the calling thread ends, even if the parent receives SIGKILL.
    """
    set_parent_death_signal = None
    if sys.platform == "linux":
        set_parent_death_signal = partial(ctypes.CDLL(None).prctl, _PR_SET_PDEATHSIG, signal.SIGKILL)
    with log_path.open("ab") as log_file:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=log_file,
            stderr=log_file,
            env=environment,
            start_new_session=True,
            preexec_fn=set_parent_death_signal,
        )


def stop_process(process: subprocess.Popen[bytes], timeout_s: float = 20) -> None:
    """Send SIGTERM to `process` and wait for it to exit. Send SIGKILL if it is still running after `timeout_s`."""
    process.terminate()
    try:
        process.wait(timeout_s)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


def read_log_tail(log_path: Path, line_count: int = 12) -> str:
    """Return the last `line_count` lines of the file `log_path`.

    Java stack frames, which start with a tab, are omitted, because they would displace the exception message.
    """
    message_lines = [line for line in log_path.read_text(errors="replace").splitlines() if not line.startswith("\t")]
    return "\n".join(message_lines[-line_count:])
