"""`Run`: raw samples with their plan, host and provenance, and its Parquet file."""

import io
import json
import os
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from syscost.core.errors import SyscostError
from syscost.core.files import read_start, write_atomically
from syscost.core.migrations import migrate_run, take_version
from syscost.core.schemas import Host, Plan, RoundLog, check_header, parse_json
from syscost.core.units import GIB, format_size

FORMAT_VERSION = 1
# Values are blocks times columns, and take 8 bytes each in memory.
MAX_VALUES, MAX_FILE_BYTES = 250_000_000, GIB
# In one fleet, fit or comparison.
MAX_RUNS = 1000
PARQUET_MAGIC = b"PAR1"
_METADATA_KEY = b"syscost"

# These identify a block. Every other column of the samples is a metric: the block's total.
BLOCK_COLUMNS = ["point", "round", "set", "arm", "iterations"]

# The treatments of points that were not measured in pairs: against another run, as under
# another boot, and in the simulator.
TWO_RUNS, SIMULATED_PTI = "two runs", "pti"

PROVENANCES = ("measured", "emulated", "simulated", "published")
# What disturbed a point's rounds, the least first.
CONDITIONS = ("quiet", "contended", "preempted")

Params = dict[str, Any]


def reported_column(quantity: str, bound: str | None = None) -> str:
    """Returns the column of the samples for a figure, or its bound, that a table states."""
    return f"reported_{bound}_{quantity}" if bound else f"reported_{quantity}"


@dataclass(frozen=True)
class Point:
    """One setting of an experiment's parameters."""

    params: Params
    provenance: str
    # "result", or the name of a check that the run added for its own use.
    role: str = "result"
    # Why the point has no samples, with the remedy.
    unavailable: str | None = None


@dataclass(frozen=True, eq=False)
class Run:
    """The raw samples of one measurement, with its points, plan, host and provenance."""

    experiment: str
    points: tuple[Point, ...]
    samples: pd.DataFrame
    host: Host
    plan: Plan = field(default_factory=Plan)
    # One entry for each finished round.
    rounds: tuple[RoundLog, ...] = ()
    created: str | None = None
    credit: str | None = None

    @property
    def results(self) -> dict[int, Point]:
        """The points that were asked for, by their number in the samples."""
        return {i: point for i, point in enumerate(self.points) if point.role == "result"}

    @property
    def provenance(self) -> str:
        return " and ".join(sorted({point.provenance for point in self.results.values()}))

    @property
    def identity(self) -> str:
        """What tells this run from a study's others, wherever its file is copied."""
        return f"{self.experiment} {self.created} {self.plan.get('seed')}"

    @property
    def sampled(self) -> bool:
        """Timed by the sampler, and not simulated or read from another tool."""
        return "budget_s" in self.plan

    @property
    def complete(self) -> bool:
        return len(self.rounds) >= self.plan.get("rounds", 0)


def save_run(run: Run, path: Path) -> None:
    """Writes a run as a Parquet file, with everything but the samples in a JSON header."""
    _check_size(path, values=run.samples.size)
    header = {item.name: getattr(run, item.name) for item in fields(run) if item.name != "samples"}
    header |= {"format_version": FORMAT_VERSION, "points": [asdict(p) for p in run.points]}
    table = pa.Table.from_pandas(run.samples, preserve_index=False, nthreads=1)
    table = table.replace_schema_metadata({_METADATA_KEY: json.dumps(header, allow_nan=False)})
    content = io.BytesIO()
    # Without the Arrow schema, which would hold a second copy of the header.
    with pq.ParquetWriter(
        content, table.schema, compression="zstd", store_schema=False, write_page_checksum=True
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(table.schema.metadata)
    _check_size(path, file_bytes=content.tell())
    write_atomically(path, content.getvalue())


def load_run(path: Path) -> Run:
    """Reads a run's file, checks its types, and migrates it if it is from an earlier release."""
    if read_start(path, len(PARQUET_MAGIC)) != PARQUET_MAGIC:
        raise SyscostError(f"{path} is not a syscost run: it is not a Parquet file.")
    try:
        _check_size(path, file_bytes=path.stat().st_size)
        with _opened(path) as file:
            metadata = pq.read_metadata(file)
        header = _header(metadata.metadata or {}, path)
        _check_size(path, values=metadata.num_rows * metadata.num_columns)
        header["points"] = tuple(Point(**point) for point in header["points"])
        header["rounds"] = tuple(header["rounds"])
        return Run(samples=_samples(path, len(header["points"])), **header)
    except (pa.ArrowException, OSError, ValueError, TypeError, RecursionError) as error:
        raise SyscostError(f"{path} is damaged or cut short: {str(error).rstrip('.')}.") from None


def check_run_count(count: int) -> None:
    """Refuses more runs than one fleet, fit or comparison may have."""
    if count > MAX_RUNS:
        raise SyscostError(
            f"That is more than {MAX_RUNS:,} runs, which is the limit for one fleet, fit or "
            "comparison. Take fewer at a time."
        )


def _check_size(path: Path, file_bytes: int = 0, values: int = 0) -> None:
    """Refuses a run that is too large. Saving checks it too, so whatever was saved opens."""
    if file_bytes > MAX_FILE_BYTES or values > MAX_VALUES:
        raise SyscostError(
            f"{path} is too large: a run holds at most {MAX_VALUES:,} values, in "
            f"{format_size(MAX_FILE_BYTES)}. Measure fewer points at a time."
        )


def _opened(path: Path) -> pa.NativeFile:
    """Opens a file by its name in bytes, since pyarrow refuses text that is not UTF-8."""
    return pa.OSFile(os.fsencode(path))


def _header(metadata: dict[bytes, bytes], path: Path) -> dict[str, Any]:
    if _METADATA_KEY not in metadata:
        raise SyscostError(f"{path} is a Parquet file, but not a syscost run.")
    header = parse_json(metadata[_METADATA_KEY])
    take_version(header, path, "run", FORMAT_VERSION)
    check_header(header)
    migrate_run(header)
    return dict(header)


def _samples(path: Path, points: int) -> pd.DataFrame:
    """Reads the blocks as plain numbers and names, so that no file can choose a Python type."""
    with _opened(path) as raw, pq.ParquetFile(raw, page_checksum_verification=True) as file:
        names = file.schema_arrow.names
        if len(set(names)) < len(names) or not {*BLOCK_COLUMNS, "elapsed_ns"} <= set(names):
            raise ValueError(f"it needs the columns {', '.join(BLOCK_COLUMNS)} and elapsed_ns")
        for column in file.schema_arrow if file.metadata.num_rows else ():
            if not _has_its_type(column.name, column.type):
                raise ValueError(
                    f"its column {column.name} holds {column.type}, which is the wrong type"
                )
        if not file.metadata.num_rows:
            return pd.DataFrame(columns=[*BLOCK_COLUMNS, "elapsed_ns"]).astype({"arm": "category"})
        # Without threads, whose stacks and arenas would count against a limit on memory.
        table = file.read(use_threads=False).replace_schema_metadata()
    if any(table[name].null_count for name in BLOCK_COLUMNS):
        raise ValueError("some of its timings do not say which point, round or arm they belong to")
    samples = table.to_pandas(use_threads=False)
    if not samples["point"].between(0, points - 1).all():
        raise ValueError("it has timings of points that its header does not list")
    samples = samples[[*BLOCK_COLUMNS, *samples.columns.drop(BLOCK_COLUMNS)]]
    return pd.DataFrame(samples.astype({"arm": "category"}))


def _has_its_type(name: str, kind: pa.DataType) -> bool:
    if name == "arm":
        text = kind.value_type if pa.types.is_dictionary(kind) else kind
        return text in (pa.string(), pa.large_string())
    if name in ("point", "round", "set"):
        return bool(pa.types.is_integer(kind))
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_null(kind))
