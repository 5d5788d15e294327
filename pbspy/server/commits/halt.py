"""Ending the server at once."""

import logging
import os
import sys
import threading
from contextlib import suppress
from typing import NoReturn

LAST_WORDS_SECONDS = 2

log = logging.getLogger(__name__)


def halt(reason: str, bug: BaseException | None = None) -> NoReturn:
    """From any thread. Nothing that is not yet durable has been acknowledged, so nothing is lost.

    The log and stderr may be on a full disk, or on a pipe that nobody reads. Neither delays the exit.
    """

    def tell_the_log() -> None:
        if logging.getLogger().handlers:
            log.critical("stopping: %s", reason, exc_info=bug)

    def tell_stderr() -> None:
        with suppress(OSError):
            print(f"pbs_server: {reason}", file=sys.stderr, flush=True)

    try:
        speakers = [threading.Thread(target=tell_the_log), threading.Thread(target=tell_stderr)]
        for speaker in speakers:
            speaker.start()
        for speaker in speakers:
            speaker.join(LAST_WORDS_SECONDS)
    finally:
        os._exit(1)
