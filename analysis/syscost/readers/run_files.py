"""Opens whatever can stand for a run, by what is in it."""

import os
from pathlib import Path

from syscost.core.errors import SyscostError
from syscost.core.files import PathLike, as_path, read_start
from syscost.core.run import PARQUET_MAGIC, Run, load_run
from syscost.experiments.catalog import check_settings
from syscost.readers import published, s1bench
from syscost.readers.delimited import run_table
from syscost.readers.run_tables import table_run
from syscost.readers.text import (
    MAX_LOG_BYTES,
    MAX_OUTPUT_BYTES,
    Text,
    check_size,
    is_pasted,
    open_text,
)
from syscost.readers.tools import damaged


def open_run_file(path: Path) -> Run:
    """Loads a run's file, and checks its settings against its experiment."""
    run = load_run(path)
    try:
        check_settings(run)
    except ValueError as error:
        raise SyscostError(f"{path} is damaged: {error}.") from None
    return run


def is_run_file(source: PathLike) -> bool:
    """Returns whether a source names a file that starts as Parquet does."""
    if not isinstance(source, str | os.PathLike) or is_pasted(source):
        return False
    path = as_path(source)
    return path.is_file() and read_start(path, len(PARQUET_MAGIC)) == PARQUET_MAGIC


def open_source(source: PathLike) -> Run | Text:
    """Returns the run in a source, or else its text, since a pipe can be read only once."""
    if str(source).startswith(published.PREFIX):
        return published.published_run(str(source).removeprefix(published.PREFIX))
    if is_run_file(source):
        return open_run_file(as_path(source))
    text = open_text(source, MAX_LOG_BYTES)
    if s1bench.is_series_log(text):
        return s1bench.read_series_log(text)
    check_size(text.name, len(text.content), MAX_OUTPUT_BYTES)
    try:
        table = run_table(text)
        return table_run(table) if table else text
    except ValueError as error:
        raise damaged(text, "a CSV of a run", error) from None


def read_run(source: PathLike) -> Run:
    """Returns the run in a source, or raises SyscostError if it holds none."""
    if isinstance(found := open_source(source), Text):
        raise SyscostError(
            f"{found.name} is not a syscost run, nor an s1bench series log, nor a CSV of a sweep "
            "with the columns reads, wss and ns."
        )
    return found
