"""Opens whatever can stand for a run, by what is in it."""

from pathlib import Path

from syscost.errors import SyscostError
from syscost.files import PathLike, read_start
from syscost.readers import published, s1bench
from syscost.readers.text import read_lines
from syscost.run import PARQUET_MAGIC, Run, load_run


def read_run(source: PathLike) -> Run:
    if str(source).startswith(published.PREFIX):
        return published.published_run(str(source).removeprefix(published.PREFIX))
    path = Path(source)
    if path.is_file() and read_start(path, len(PARQUET_MAGIC)) == PARQUET_MAGIC:
        return load_run(path)
    lines = read_lines(path)
    if s1bench.is_series_log(lines):
        return s1bench.read_series_log(lines, str(path))
    raise SyscostError(f"{path} is not a syscost run, nor an s1bench series log.")
