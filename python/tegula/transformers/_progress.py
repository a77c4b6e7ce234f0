"""Shows on standard error what a compile is doing, and for how long it has run."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from transformers.utils import logging

_REFRESH_SECONDS = 1.0


@contextlib.contextmanager
def progress(title: str) -> Iterator[Callable[[str], None]]:
    """Gives a function that is told each step. transformers' switch for its bars hides this too."""
    bar = logging.tqdm(desc=title, bar_format="{desc} [{elapsed}]")
    is_done = threading.Event()

    def refresh() -> None:
        while not is_done.wait(_REFRESH_SECONDS):
            bar.refresh()

    def announce(step: str) -> None:
        bar.set_description_str(f"{title}: {step}")

    clock = threading.Thread(target=refresh, daemon=True)
    clock.start()
    try:
        yield announce
    finally:
        is_done.set()
        clock.join()
        bar.close()
