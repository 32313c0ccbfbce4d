"""Notices and progress on stderr: bars on a terminal, and a periodic line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as rich_progress
from rich.console import Console

type ProgressCallback = Callable[[float], None]
"""Takes the amount of work completed since its last call."""

_LOG_INTERVAL_SECONDS = 10


class Progress:
    """Tracks several stages, with one estimate of the remaining time for all of them."""

    def __init__(self, quiet: bool = False, stderr: bool = True) -> None:
        self._console = Console(stderr=stderr, quiet=quiet, highlight=False)
        self._total_work = self._completed_work = self._elapsed_seconds = 0.0

    def log(self, text: str) -> None:
        """Print a notice."""
        self._console.print(text, markup=False, emoji=False, soft_wrap=True)

    def set_total_work(self, work: float) -> None:
        """Set the `work` of all the coming stages, from which the remaining time is estimated."""
        self._total_work, self._completed_work, self._elapsed_seconds = work, 0.0, 0.0

    @contextmanager
    def track_stage(
        self, title: str, work: float, resumed_work: float = 0
    ) -> Iterator[ProgressCallback]:
        """Show a bar for one stage. An interrupted run has already completed `resumed_work`."""
        self._total_work = max(self._total_work - resumed_work, 0)
        display = rich_progress.Progress(
            rich_progress.TextColumn("{task.description:<24}", markup=False),
            rich_progress.BarColumn(bar_width=22),
            rich_progress.TaskProgressColumn(),
            rich_progress.TimeElapsedColumn(),
            rich_progress.TextColumn("{task.fields[estimate]}"),
            console=self._console,
            refresh_per_second=4,
        )
        task = display.add_task(title, total=work, completed=int(resumed_work), estimate="")
        last_call_time = last_log_time = time.monotonic()

        def report_progress(amount: float) -> None:
            nonlocal last_call_time, last_log_time
            now = time.monotonic()
            self._completed_work += amount
            self._elapsed_seconds += now - last_call_time
            last_call_time = now
            estimate = self._format_remaining_time(display.tasks[0].remaining or 0)
            display.update(task, advance=amount, estimate=estimate)
            if not self._console.is_terminal and now - last_log_time >= _LOG_INTERVAL_SECONDS:
                last_log_time = now
                self.log(f"{title}: {display.tasks[0].percentage:.0f}%, {estimate}")

        with display:
            yield report_progress
            display.update(task, completed=work, estimate="")

    def _format_remaining_time(self, stage_work: float) -> str:
        work = max(self._total_work - self._completed_work, stage_work)
        remaining = timedelta(seconds=round(work * self._elapsed_seconds / self._completed_work))
        return f"about {remaining} left" + (" in total" if self._total_work else "")
