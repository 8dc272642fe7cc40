"""How a worker ends. Any thread that fails ends it, since going on with half of its memory could count wrongly."""

import logging
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Literal, NoReturn

from muntin.errors import MuntinError
from muntin.scheduling import be_patient
from muntin.serving.secrets import redact

log = logging.getLogger(__name__)

Ending = Literal["stop", "restart"] | BaseException


class Lifetime:
    """The first ending counts."""

    def __init__(self) -> None:
        self.ending: Future[Ending] = Future()

    def end(self, ending: Ending) -> None:
        with suppress(InvalidStateError):
            self.ending.set_result(ending)

    def spawn(self, name: str, work: Callable[[], object]) -> threading.Thread:
        def guarded() -> None:
            try:
                be_patient()
                work()
            except BaseException as error:
                self.end(error)

        thread = threading.Thread(target=guarded, name=name, daemon=True)
        thread.start()
        return thread


def conclude(ending: Ending) -> NoReturn:
    """Exit, or run the same command again in place, without waiting for threads that Kafka may be holding up."""
    if isinstance(ending, MuntinError | OSError):
        print(f"error: {redact(str(ending))}", file=sys.stderr)
    elif isinstance(ending, BaseException):
        log.error("the worker stops on an unexpected error", exc_info=ending)
    sys.stdout.flush()
    sys.stderr.flush()
    if ending == "restart":
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    os._exit(0 if ending == "stop" else 1)
