"""`Run`: raw samples with their plan, host and provenance, and its Parquet file."""

import io
import json
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from syscost.errors import SyscostError
from syscost.files import read_start, write_atomically

FORMAT_VERSION = 1
PARQUET_MAGIC = b"PAR1"
_METADATA_KEY = b"syscost"

# These identify a block. Every other column of the samples is a metric: the block's total.
BLOCK_COLUMNS = ["point", "round", "set", "arm", "iterations"]

# The treatments of points that were not measured in pairs: against another run, as under
# another boot, and in the simulator.
TWO_RUNS, SIMULATED_PTI = "two runs", "pti"

Params = dict[str, Any]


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
    experiment: str
    points: tuple[Point, ...]
    samples: pd.DataFrame
    host: dict[str, Any]
    plan: dict[str, Any] = field(default_factory=dict)
    # One entry per finished round: when it started, and what the worker was granted or refused.
    rounds: tuple[dict[str, Any], ...] = ()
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
    def complete(self) -> bool:
        return len(self.rounds) >= int(self.plan.get("rounds", 0))


def save_run(run: Run, path: Path) -> None:
    header = {item.name: getattr(run, item.name) for item in fields(run) if item.name != "samples"}
    header |= {"format_version": FORMAT_VERSION, "points": [asdict(p) for p in run.points]}
    table = pa.Table.from_pandas(run.samples, preserve_index=False)
    table = table.replace_schema_metadata({_METADATA_KEY: json.dumps(header, allow_nan=False)})
    content = io.BytesIO()
    # Without the Arrow schema, which would hold a second copy of the header.
    with pq.ParquetWriter(
        content, table.schema, compression="zstd", store_schema=False, write_page_checksum=True
    ) as writer:
        writer.write_table(table)
        writer.add_key_value_metadata(table.schema.metadata)
    write_atomically(path, content.getvalue())


def load_run(path: Path) -> Run:
    if read_start(path, len(PARQUET_MAGIC)) != PARQUET_MAGIC:
        raise SyscostError(f"{path} is not a syscost run: it is not a Parquet file.")
    try:
        with pq.ParquetFile(path, page_checksum_verification=True) as file:
            header = _header(file.metadata.metadata or {}, path)
            samples = file.read().to_pandas()
        header["points"] = tuple(Point(**point) for point in header["points"])
        header["rounds"] = tuple(header["rounds"])
        samples = samples[[*BLOCK_COLUMNS, *samples.columns.drop(BLOCK_COLUMNS)]]
        return Run(samples=samples.astype({"arm": "category"}), **header)
    except (pa.ArrowException, OSError, ValueError, KeyError, TypeError) as error:
        raise SyscostError(f"{path} is damaged or cut short: {error}") from None


def _header(metadata: dict[bytes, bytes], path: Path) -> dict[str, Any]:
    if _METADATA_KEY not in metadata:
        raise SyscostError(f"{path} is a Parquet file, but not a syscost run.")
    header = dict(json.loads(metadata[_METADATA_KEY]))
    version = header.pop("format_version")
    if version > FORMAT_VERSION:
        raise SyscostError(
            f"{path} has run format {version}, and this syscost reads up to {FORMAT_VERSION}. "
            "Upgrade syscost."
        )
    return header
