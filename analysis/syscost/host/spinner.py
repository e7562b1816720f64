"""A process that keeps one CPU busy, for whatever is to be timed beside a rival."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress

# It stops by itself if syscost is killed.
_SPIN = """
import os, sys
print(flush=True)
parent = int(sys.argv[1])
while os.getppid() == parent:
    sum(range(100_000))
"""


@contextmanager
def spinning_on(cpu: int, own_session: bool = False) -> Iterator["subprocess.Popen[bytes]"]:
    """Yields a process that spins on `cpu` until the block ends. It prints a line as it begins.

    It is out of Ctrl-C's reach, which is for this process to act on. With autogroups a CPU is
    shared among sessions, so in its `own_session` it gets a share even if ours is busy there.
    """
    command = [sys.executable, "-I", "-S", "-c", _SPIN, str(os.getpid())]
    group = None if own_session else 0
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, start_new_session=own_session, process_group=group
    ) as spinner:
        try:
            with suppress(OSError):
                os.sched_setaffinity(spinner.pid, {cpu})
            yield spinner
        finally:
            spinner.kill()
