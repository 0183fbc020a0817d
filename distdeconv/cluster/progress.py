"""A bar in a terminal or a notebook, plain lines in a log, and nothing for a quick job."""

import logging
import sys
import time
import warnings
from datetime import timedelta
from typing import Any

log = logging.getLogger(__name__)

QUIET_SECONDS = 2.0
LINE_SECONDS = 30.0


class Progress:
    def __init__(self, name: str, total: int, done: int) -> None:
        self.name, self.total, self.done = name, total, done
        self.started = time.monotonic()
        self.next_report = self.started + QUIET_SECONDS
        self.bar: Any = None
        self.has_logged = False

    def advance(self) -> None:
        self.done += 1
        now, is_last = time.monotonic(), self.done == self.total
        if self.bar is not None:
            self.bar.update()
        elif now >= self.next_report and _is_watched():
            self.bar = self._new_bar()
        elif now >= self.next_report or (is_last and self.has_logged):
            elapsed = timedelta(seconds=round(now - self.started))
            log.info(
                "%s: %s of %s tasks done after %s.", self.name, f"{self.done:,}", f"{self.total:,}", elapsed
            )
            self.next_report, self.has_logged = now + LINE_SECONDS, True

    def close(self) -> None:
        if self.bar is not None:
            self.bar.close()

    def _new_bar(self) -> Any:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "IProgress not found")  # it then draws the bar as text
            from tqdm.auto import tqdm
        return tqdm(desc=self.name, total=self.total, initial=self.done, unit="task")


def _is_watched() -> bool:
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
