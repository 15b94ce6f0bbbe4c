"""A job's messages and progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from threading import Event, Thread

from robustify.reporting.formatting import escape_unprintable

HEARTBEAT_INTERVAL_SECONDS = 30.0


class ProgressReporter:
    """Shows progress bars on a terminal, and periodic progress lines anywhere else.

    Args:
        enabled: False prints nothing, as on every rank except zero.
    """

    def __init__(self, *, enabled: bool = True) -> None:
        self.enabled = enabled
        self._status = "Loading"

    def print_message(self, message: str) -> None:
        if self.enabled:
            print(escape_unprintable(message), file=sys.stderr, flush=True)

    def set_status(self, status: str) -> None:
        """Set the text of the following progress lines."""
        self._status = status

    @contextmanager
    def run_heartbeat(self) -> Iterator[None]:
        """Print the status periodically during the block, unless output goes to a terminal.

        A timer thread prints the lines, so they also appear in phases that report no progress.
        """
        if not self.enabled or (sys.stdout.isatty() and sys.stderr.isatty()):
            yield
            return
        start_time, stop_event = time.monotonic(), Event()

        def print_status_periodically() -> None:
            while not stop_event.wait(HEARTBEAT_INTERVAL_SECONDS):
                elapsed_time = timedelta(seconds=round(time.monotonic() - start_time))
                self.print_message(f"[{elapsed_time}] {self._status}")

        thread = Thread(target=print_status_periodically, name="robustify-heartbeat", daemon=True)
        thread.start()
        try:
            yield
        finally:
            stop_event.set()
            thread.join()

    @contextmanager
    def track_examples(self, description: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that adds to the number of completed examples out of `total`."""
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        is_hidden = not (self.enabled and sys.stderr.isatty())
        with Progress(
            console=Console(stderr=True), transient=True, disable=is_hidden
        ) as progress_bar:
            task = progress_bar.add_task(escape(description), total=total)

            def add_completed_examples(example_count: int) -> None:
                progress_bar.advance(task, example_count)
                self.set_status(
                    f"{description}: {progress_bar.tasks[0].completed:.0f} of {total} examples"
                )

            add_completed_examples(0)
            yield add_completed_examples
