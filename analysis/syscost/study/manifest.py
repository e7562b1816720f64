"""A site's account of itself: what it holds, where that came from, and its checksums."""

import hashlib
import io
import json
import platform
import re
import zipfile
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from syscost.core.errors import SyscostError
from syscost.core.installation import __version__
from syscost.host.description import host_line
from syscost.results.measurement import Measurement

MANIFEST, CHECKSUMS = "manifest.json", "SHA256SUMS"

ARCHIVE = "syscost-study.zip"

FORMAT, FORMAT_VERSION = "syscost-site", 1

# A site's own runs, and those of the site that it measured again.
RUNS, PUBLISHED_RUNS = "runs", "published-runs"

COMMANDS = {
    "check": f"sha256sum -c {CHECKSUMS}",
    "replay": "syscost publish . --out ../replayed",
    "remeasure": "syscost publish . --remeasure --out ../remeasured",
}

_PACKAGES = "numpy scipy pandas pyarrow altair vl-convert-python cffi ipython ipykernel nbclient"

_LINE = re.compile(r"([0-9a-f]{64}) [ *](.+)")


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksums(files: Mapping[str, bytes]) -> bytes:
    """As `sha256sum` writes them."""
    return "".join(f"{_sha256(files[name])}  {name}\n" for name in sorted(files)).encode()


def archive(files: Mapping[str, bytes]) -> bytes:
    """What a replay needs, as one download, with checksums of its own."""
    needed = {n: content for n, content in files.items() if n == MANIFEST or "/" in n}
    needed = {n: content for n, content in needed.items() if not n.startswith("assets/")}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as writer:
        for name, content in (needed | {CHECKSUMS: checksums(needed)}).items():
            member = zipfile.ZipInfo(f"{Path(ARCHIVE).stem}/{name}")
            member.external_attr = 0o644 << 16
            writer.writestr(member, content, zipfile.ZIP_DEFLATED, 1)
    return packed.getvalue()


def package_versions() -> dict[str, str]:
    versions = {name: metadata.version(name) for name in _PACKAGES.split()}
    return {"syscost": __version__, "python": platform.python_version(), **versions}


def describe_run(name: str, content: bytes, run: Measurement) -> dict[str, Any]:
    return {
        "file": name,
        "bytes": len(content),
        "sha256": _sha256(content),
        "experiment": run.experiment,
        "provenance": run.provenance,
        "created": run._run.created,
        "host": host_line(run.host),
        "warnings": run.warnings,
    }


@dataclass(frozen=True)
class Site:
    """A site on disk."""

    folder: Path
    manifest: dict[str, Any]
    # Each file that it was published with, and whether that is still as it was.
    intact: dict[str, bool]

    @property
    def changed(self) -> list[str]:
        return [name for name, intact in self.intact.items() if not intact]

    def check_runs(self) -> None:
        vital = [n for n in self.changed if n.endswith(".parquet") or n == MANIFEST]
        if vital:
            state = (
                "does not match its checksum" if (self.folder / vital[0]).exists() else "is missing"
            )
            raise SyscostError(
                f"{self.folder / vital[0]} {state}, so this is not the study that was published. "
                "Fetch it again."
            )


def _stays_inside(name: str) -> bool:
    return not (re.search(r"\\|^[A-Za-z]:", name) or {"", ".", ".."} & set(name.split("/")))


def _matches(path: Path, digest: str) -> bool:
    return path.is_file() and _sha256(path.read_bytes()) == digest


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError):
        manifest = None
    if isinstance(manifest, dict) and manifest.get("format") == FORMAT:
        return manifest
    if (folder / CHECKSUMS).is_file() and (folder / "reproduce.html").is_file():
        raise SyscostError(f"{folder / MANIFEST} is missing or damaged. Fetch the site again.")
    return None


def read_site(folder: Path) -> Site | None:
    """None if the folder is no site of ours."""
    if (manifest := _read_manifest(folder)) is None:
        return None
    if manifest.get("format_version") != FORMAT_VERSION:
        raise SyscostError(f"{folder} was published by a newer syscost. Upgrade syscost.")
    try:
        lines = (folder / CHECKSUMS).read_text(encoding="utf-8").splitlines()
        digests = {match[2]: match[1] for match in map(_LINE.fullmatch, lines) if match}
        entries = [*manifest["notebooks"], *manifest["runs"]]
        named = {MANIFEST, *(entry["file"] for entry in entries), *manifest["attachments"]}
        if not (named <= set(digests) and all(map(_stays_inside, digests))):
            raise ValueError("they do not list the same files")
        intact = {name: _matches(folder / name, digest) for name, digest in digests.items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SyscostError(
            f"The {CHECKSUMS} or {MANIFEST} of {folder} is damaged: {error}"
        ) from None
    return Site(folder, manifest, intact)
