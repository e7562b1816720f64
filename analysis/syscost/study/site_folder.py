"""A site's folder: its manifest and checksums, and replacing it without harm to other files."""

import contextlib
import hashlib
import io
import json
import os
import platform
import re
import shlex
import shutil
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from syscost.core.errors import SyscostError
from syscost.core.files import check_writable, write_through
from syscost.core.installation import __version__
from syscost.host.description import host_line
from syscost.results.measurement import Measurement
from syscost.results.recording import CELL_RUNS
from syscost.sampling.stopping import uninterrupted
from syscost.study.notebooks import cells_digest, read_notebook

FORMAT, FORMAT_VERSION = "syscost-site", 1
MANIFEST, CHECKSUMS, ARCHIVE = "manifest.json", "SHA256SUMS", "syscost-study.zip"
# A site's own runs, and those of the site that it measured again.
RUNS, PUBLISHED_RUNS = "runs", "published-runs"
# New runs wait here until there is a site to go with them.
PENDING_RUNS = f"{RUNS}.partial"
COMMANDS = {
    "check": f"sha256sum -c {CHECKSUMS}",
    "replay": "syscost publish . --out ../replayed",
    "remeasure": "syscost publish . --remeasure --out ../remeasured",
}
_PACKAGES = "numpy scipy pandas pyarrow altair vl-convert-python cffi ipython ipykernel nbclient"
_CHECKSUM_LINE = re.compile(r"([0-9a-f]{64}) [ *](.+)")


def command_to_repeat(page: str, folder: Path = Path()) -> str:
    """Returns the command that measures one page's findings again, for the study in `folder`."""
    return shlex.join(["syscost", "study", "--again", Path(page).stem, "--out", str(folder)])


def _sha256(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksums(files: Mapping[str, bytes]) -> bytes:
    """Returns the files' checksums, as `sha256sum` writes them."""
    return "".join(f"{_sha256(files[name])}  {name}\n" for name in sorted(files)).encode()


def archive(files: Mapping[str, bytes]) -> bytes:
    """Returns a zip file of all that a replay needs, with checksums of its own."""
    needed = {n: content for n, content in files.items() if n == MANIFEST or "/" in n}
    needed = {n: content for n, content in needed.items() if not n.startswith("_static/")}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as writer:
        for name, content in (needed | {CHECKSUMS: checksums(needed)}).items():
            member = zipfile.ZipInfo(f"{Path(ARCHIVE).stem}/{name}")
            member.external_attr = 0o644 << 16
            writer.writestr(member, content, zipfile.ZIP_DEFLATED, 1)
    return packed.getvalue()


def package_versions() -> dict[str, str]:
    """Returns the versions of syscost, Python and the packages that could affect a result."""
    versions = {name: metadata.version(name) for name in _PACKAGES.split()}
    return {"syscost": __version__, "python": platform.python_version(), **versions}


def describe_run(name: str, content: bytes, run: Measurement) -> dict[str, Any]:
    """Returns a run's entry in the manifest. `content` is that of its file."""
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
        """The published files that have since been changed or removed."""
        return [name for name, intact in self.intact.items() if not intact]

    def check_runs(self) -> None:
        """Raises a SyscostError if a run or the manifest is not as it was published."""
        for name in self.changed:
            if name.endswith(".parquet") or name == MANIFEST:
                path = self.folder / name
                state = "does not match its checksum" if path.exists() else "is missing"
                raise SyscostError(
                    f"{path} {state}, so this is not the study that was published. Fetch it again."
                )


def _stays_inside(name: str) -> bool:
    """Returns whether a name is a plain relative path, which cannot lead out of the site."""
    return not (re.search(r"\\|^[A-Za-z]:", name) or {"", ".", ".."} & set(name.split("/")))


def _matches(path: Path, digest: str) -> bool:
    return path.is_file() and _sha256(path.read_bytes()) == digest


def _read_manifest(folder: Path) -> dict[str, Any] | None:
    """Returns a folder's manifest or None. Raises a SyscostError if a site has lost its own."""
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
    """Returns the site in a folder, with each file checked, or None if there is none.

    Raises a SyscostError if it is of a newer format, or its manifest or checksums are damaged.
    """
    if (manifest := _read_manifest(folder)) is None:
        return None
    if manifest.get("format_version") != FORMAT_VERSION:
        raise SyscostError(f"{folder} was published by a newer syscost. Upgrade syscost.")
    try:
        lines = (folder / CHECKSUMS).read_text(encoding="utf-8").splitlines()
        digests = {match[2]: match[1] for match in map(_CHECKSUM_LINE.fullmatch, lines) if match}
        entries = [*manifest["notebooks"], *manifest["runs"]]
        named = {MANIFEST, *(entry["file"] for entry in entries), *manifest["attachments"]}
        if not (named <= set(digests) and all(map(_stays_inside, digests))):
            raise ValueError("the two do not list the same files.")
        intact = {name: _matches(folder / name, digest) for name, digest in digests.items()}
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise SyscostError(
            f"The {CHECKSUMS} or {MANIFEST} of {folder} is damaged: {error}"
        ) from None
    return Site(folder, manifest, intact)


def run_files(folder: Path) -> dict[str, Path]:
    """Returns a study's run files, by their paths within its folder of runs."""
    paths = [*sorted(folder.glob("*.parquet")), *sorted(folder.glob(f"{CELL_RUNS}/*.parquet"))]
    return {path.relative_to(folder).as_posix(): path for path in paths}


def _unedited_files(site: Site | None) -> set[str]:
    """Returns the files of a site that are still as syscost wrote them."""
    if not site:
        return set()
    unedited = {CHECKSUMS, *site.intact} - set(site.changed)
    for entry in site.manifest["notebooks"]:
        name = entry["file"]
        if name in unedited:
            continue
        # Running a notebook and saving it is no edit.
        with contextlib.suppress(SyscostError):
            if cells_digest(read_notebook(site.folder / name)) == entry["cells"]:
                unedited.add(name)
    return unedited


class Destination:
    """The folder that a site will be written to. Only syscost's own files there are replaced."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        if folder.exists() and not folder.is_dir():
            raise SyscostError(f"Cannot write {folder}: it is not a folder.")
        self.earlier = read_site(folder)
        self._claimed_runs: set[str] = set()
        # The files that may be replaced or removed.
        self._ours = _unedited_files(self.earlier)

    def claim_runs(self) -> None:
        """Allows the folder's runs to be replaced, as they are being published or renewed."""
        self._claimed_runs = {f"{RUNS}/{name}" for name in run_files(self.folder / RUNS)}
        self._ours |= self._claimed_runs

    def is_free(self, name: str) -> bool:
        """Returns whether a file can be written under that name with no loss to the user."""
        return name in self._ours or not os.path.lexists(self.folder / name)

    def check(self, names: Iterable[str]) -> None:
        """Raises a SyscostError if any of the names is not free."""
        for name in names:
            if not self.is_free(name):
                raise SyscostError(
                    f"{self.folder / name} would be overwritten, and it is not as syscost wrote "
                    "it. Move it, or choose another --out."
                )

    def check_writable(self) -> None:
        """Raises a SyscostError if the folder cannot be written, and leaves no new one."""
        made = not self.folder.exists()
        check_writable(self.folder / "index.html")
        if made:
            self.folder.rmdir()

    def look_again(self) -> None:
        """Finds again what may be replaced, since the user may have edited a file meanwhile."""
        self._ours = _unedited_files(read_site(self.folder)) | self._claimed_runs

    @uninterrupted()
    def replace_with(self, files: Mapping[str, bytes]) -> None:
        """Writes everything aside, and then only renames. A failure puts back what was there."""
        self.check(files)
        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            aside = Path(tempfile.mkdtemp(prefix=".building-", dir=self.folder))
            moves = [(self.folder / name, aside / "old" / name) for name in sorted(self._ours)]
            moves += [(aside / "new" / name, self.folder / name) for name in files]
            done: list[tuple[Path, Path]] = []
            try:
                for name, content in files.items():
                    _write_durably(aside / "new" / name, content)
                for source, target in moves:
                    target.parent.mkdir(parents=True, exist_ok=True)
                    done.append((source, target))
                    source.replace(target)
            except BaseException:
                for source, target in reversed(done):
                    if not os.path.lexists(source) and os.path.lexists(target):
                        target.replace(source)
                # Not in a `finally`: if putting back fails, the old files are still in there.
                shutil.rmtree(aside)
                raise
            shutil.rmtree(aside)
        except OSError as error:
            raise SyscostError(f"Cannot write {self.folder}: {error.strerror or error}.") from None


def _write_durably(path: Path, content: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        write_through(file, content)
