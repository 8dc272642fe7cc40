"""What a thread asks of Linux's scheduler. None of it needs a privilege, or changes the thread's share of a core."""

import ctypes
import os
import platform
import struct
import sys
from contextlib import suppress

_SCHED_SETATTR = {"x86_64": 314, "aarch64": 274}
_SLICE_NS, _NOT_INHERITED = 100_000, 1


def be_patient() -> None:
    """This thread, and those that it starts, will not take a busy core on waking."""
    if _is_scheduled_as_usual():
        with suppress(OSError):
            os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def ask_for_short_slices() -> None:
    """From 6.12, Linux lets a thread with a short slice have a busy core as soon as it wakes."""
    if _is_scheduled_as_usual() and (call := _SCHED_SETATTR.get(platform.machine())) and (nice := os.nice(0)) >= 0:
        settings = struct.pack("IIQiIQQQ", 48, os.SCHED_OTHER, _NOT_INHERITED, nice, 0, _SLICE_NS, 0, 0)
        ctypes.CDLL(None).syscall(call, 0, settings, 0)


def _is_scheduled_as_usual() -> bool:
    return sys.platform == "linux" and os.sched_getscheduler(0) == os.SCHED_OTHER
