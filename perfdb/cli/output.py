"""Results go to standard output; notes and progress go to standard error."""

import json
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

from perfdb.core.results import PerfDBWarning, Progress, tell

if TYPE_CHECKING:
    import pandas as pd

MISSED = 3  # the exit status for limits, as for a regression; 1 is a refusal, and 2 a mistake in usage
QUIET_S = 1.5  # work that ends sooner shows no progress


def note(message: str) -> None:
    print(message, file=sys.stderr)


@contextmanager
def warnings_as_notes() -> Iterator[None]:
    """Without the file and line that Python would add."""
    with warnings.catch_warnings(action="default", category=PerfDBWarning):
        warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
        yield


def show(result: Mapping[str, Any], as_json: bool) -> None:
    """One result, a field a line."""
    if as_json:
        print(json.dumps(result, indent=2))
        return
    filled = {name: cell(value) for name, value in result.items() if cell(value)}
    for name, text in filled.items():
        print(f"{name:<{max(map(len, filled))}}  {text}")


def rows_of(frame: "pd.DataFrame") -> list[dict[str, Any]]:
    from perfdb.formats.writing import json_rows  # so that --help does not wait for pandas

    return json_rows(frame)


def show_rows(rows: Sequence[Mapping[str, Any]], as_json: bool) -> None:
    if as_json:
        print(json.dumps(rows, indent=2))
        return
    columns = list(dict.fromkeys(name for row in rows for name in row))
    lines = [columns, *([cell(row.get(name)) for name in columns] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines if rows else ():
        print("  ".join(map(str.ljust, line, widths)).rstrip())
    if not rows:
        note("nothing found")


@contextmanager
def progress_bar(description: str) -> Iterator[Progress]:
    """Yields a function of (done, total)."""
    from rich import console, markup, progress

    columns = (*progress.Progress.get_default_columns(), progress.MofNCompleteColumn())
    with progress.Progress(*columns, console=console.Console(stderr=True), redirect_stdout=False) as bar:
        task = bar.add_task(description, total=None)

        def update(done: int, total: int, best: str = "") -> None:
            text = f"{description}; best so far {markup.escape(printable(best))}" if best else description
            bar.update(task, completed=done, total=total, description=text)

        yield update


@contextmanager
def progress_if_slow(description: str) -> Iterator[Progress]:
    """The bar appears by a timer, since neither a server nor the first fit of a table reports anything."""
    bars: list[Progress] = []
    has_counted = False

    def update(done: int, total: int, best: str = "") -> None:
        nonlocal has_counted
        has_counted = True
        for bar in bars:
            tell(bar, done, total, best)

    with ExitStack() as stack:
        timer = threading.Timer(QUIET_S, lambda: bars.append(stack.enter_context(progress_bar(description))))
        timer.start()
        try:
            yield update
        finally:
            timer.cancel()
            timer.join()
        if not has_counted:
            update(1, 1)


def progress_if_watched(description: str) -> AbstractContextManager[Progress | None]:
    """A log or a pipe gets no bar."""
    return progress_if_slow(description) if sys.stderr.isatty() else nullcontext()


def printable(text: str) -> str:
    """Users' text may not steer the terminal."""
    return text if text.isprintable() else repr(text)


def cell(value: Any) -> str:
    if isinstance(value, Mapping):
        return ", ".join(f"{name}={cell(item)}" for name, item in value.items())
    if isinstance(value, list | tuple):
        return "; ".join(map(cell, value))
    text = "" if value is None else f"{value:.5g}" if isinstance(value, float) else str(value)
    return printable(text)
