"""Real programs to probe, from Debian's packages. Servers listen on loopback only."""

import random
import shutil
import socket
import sqlite3
import subprocess
import sys
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

_PACKAGES = {
    "sqlite3": "sqlite3",
    "redis-server": "redis-server",
    "redis-benchmark": "redis-tools",
    "nginx": "nginx-light",
    "wrk": "wrk",
}
_MORE_PACKAGES = {
    "go": "golang-go",
    "javac": "default-jdk-headless",
    **{name: name for name in ("git", "perl", "strace")},
}
_ROWS, _LOOKUPS = 100_000, 200_000


class Program(NamedTuple):
    name: str
    command: list[str]
    load: str | None = None
    # None where nothing is expected of it.
    adapts: bool | None = None


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _sqlite(folder: Path, lookups: int = _LOOKUPS) -> Program:
    with closing(sqlite3.connect(folder / "rows.db")) as database, database:
        database.execute("create table t (id integer primary key, text)")
        database.executemany("insert into t values (?, ?)", ((i, "x" * 100) for i in range(_ROWS)))
    ids = random.Random(0).choices(range(_ROWS), k=lookups)
    (folder / "lookups.sql").write_text("".join(f"select text from t where id={i};\n" for i in ids))
    # Otherwise it holds the database open for writing, and every round would run to its end.
    command = ["sqlite3", "-readonly", str(folder / "rows.db"), f".read {folder / 'lookups.sql'}"]
    return Program("SQLite, point look-ups", command, adapts=False)


def _redis(name: str, options: str, adapts: bool | None) -> Program:
    command = ["redis-server", "--bind", "127.0.0.1", "--port", "{port}", "--save", ""]
    load = f"redis-benchmark -h 127.0.0.1 -p {{port}} -q -t get -n 1000000000 {options}"
    return Program(name, [*command, "--dir", "{dir}"], load, adapts)


def _nginx(folder: Path) -> Program:
    port = _free_port()
    (folder / "page").write_text("x" * 1000)
    folder.chmod(0o755)  # Started by root, its worker runs as nobody.
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    (folder / "nginx.conf").write_text(f"""
        daemon off; pid nginx.pid; error_log stderr; events {{}}
        http {{
            access_log off; {" ".join(f"{kind}_temp_path {kind};" for kind in kinds)}
            server {{ listen 127.0.0.1:{port}; root {folder}; }}
        }}""")
    # With its files in the run's own folder, it can be ended on time.
    command = ["nginx", "-p", "{dir}", "-c", str(folder / "nginx.conf"), "-e", "stderr"]
    load = f"wrk -t 1 -c 16 -d 60s http://127.0.0.1:{port}/page"
    return Program("nginx, 16 connections", command, load)


def _require(packages: dict[str, str]) -> None:
    if missing := [package for name, package in packages.items() if not shutil.which(name)]:
        sys.exit(f"Install these packages first: {' '.join(missing)}")


def programs(folder: Path) -> Iterator[Program]:
    _require(_PACKAGES)
    for size in ("512", "64K"):
        command = ["dd", "if=/dev/zero", "of=/dev/null", f"bs={size}"]
        yield Program(f"dd, bs={size}", command, adapts=False)
    yield _sqlite(folder)
    yield _redis("Redis, 1 client", "-c 1", adapts=False)
    yield _redis("Redis, 50 clients", "-c 50", adapts=True)
    yield _redis("Redis, 50 clients, pipelines of 16", "-c 50 -P 16", adapts=None)
    yield _nginx(folder)


def _tree(folder: Path) -> str:
    """Returns a folder of 4,000 small files."""
    for number in range(4000):
        path = folder / "tree" / str(number % 80) / f"{number}.txt"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(f"line {number} of a small file\n" * (1 + number % 50))
    return str(folder / "tree")


_JSON = """
import json, os
row = {"id": 7, "name": "seven", "tags": ["a", "b"], "score": 0.5}
while True: os.write(1, json.dumps(json.loads(json.dumps(row))).encode())
"""
_JAVA = """
import java.io.*;
public class Lines {
    public static void main(String[] words) throws IOException {
        OutputStream out = new FileOutputStream(FileDescriptor.out);
        for (long i = Long.parseLong(words[0]); i > 0; i--)
            out.write(String.format("%d squared is %d%n", i, i * i).getBytes());
    }
}
"""
_GO = """package main
import ("crypto/sha256"; "io/fs"; "os"; "path/filepath")
func main() {
    for _, root := range os.Args[1:] {
        filepath.WalkDir(root, func(path string, entry fs.DirEntry, _ error) error {
            if !entry.IsDir() { text, _ := os.ReadFile(path); sha256.Sum256(text) }
            return nil
        })
    }
}
"""


def _java(folder: Path, lines: int) -> Program:
    (folder / "Lines.java").write_text(_JAVA)
    subprocess.run(["javac", "Lines.java"], cwd=folder, check=True)
    command = ["java", "-cp", str(folder), "Lines", str(lines)]
    return Program("Java, a write for each line", command)


def eight_programs(folder: Path) -> list[Program]:
    """Those that the flush's prediction is tested on."""
    _require(_MORE_PACKAGES)
    wanted = ("dd, bs=64K", "SQLite", "Redis, 1 client", "nginx")
    tree = _tree(folder)
    return [
        *(program for program in programs(folder) if program.name.startswith(wanted)),
        Program("Python, JSON and a write", [sys.executable, "-c", _JSON]),
        Program("find", ["find", *[tree] * 400, "-size", "+1M"]),
        Program("grep -r", ["grep", "-rc", "needle", *[tree] * 200]),
        _java(folder, 10**12),
    ]


def other_programs(folder: Path) -> list[Program]:
    """Those that the form of the flush's prediction was worked out on. None is among the eight."""
    _require(_MORE_PACKAGES)
    tree, lines = _tree(folder), folder / "lines"
    lines.write_text("one two three\n" * 2_000_000)
    perl = 'while (1) { $h{$i++ % 99} = sprintf "%d %s", $i, "x" x 9; syswrite STDOUT, $h{1} }'
    files = sorted(map(str, Path(tree).glob("*/*")))
    commands = {
        "bash, read": ["bash", "-c", 'while read a b; do c="$b$a"; done < "$0"', str(lines)],
        "dash, echo": ["dash", "-c", "while :; do i=$((i + 1)); echo $i; done"],
        "Perl, a hash and a write": ["perl", "-e", perl],
        "tar": ["tar", "-cPf", "/dev/zero", *[tree] * 200],
        "du": ["du", "-sl", *[tree] * 400],
        "diff -r": ["diff", "-r", f"--from-file={shutil.copytree(tree, folder / 'copy')}"],
        "git hash-object": ["git", "-C", tree, "hash-object", *files * 9],
        "cmp": ["cmp", "/dev/zero", "/dev/full"],
    }
    commands["diff -r"] += [tree] * 100
    return [Program(name, command) for name, command in commands.items()]


def kinds_of_program(folder: Path) -> list[Program]:
    """Each ends by itself, so that strace can count its calls."""
    _require(_MORE_PACKAGES)
    tree, source = _tree(folder), Path(__file__).with_name("copier.c")
    (folder / "walk.go").write_text(_GO)
    subprocess.run(["go", "build", "walk.go"], cwd=folder, check=True)
    (folder / "text").write_text("one two three\n" * 300_000)
    for name, flags in {"static": ["-static"], "fortified": ["-D_FORTIFY_SOURCE=2"]}.items():
        subprocess.run(["cc", "-O2", *flags, source, "-o", folder / name], check=True)
    return [
        Program("dynamic: find", ["find", *[tree] * 20, "-size", "+1M"]),
        Program("dynamic: find, for longer", ["find", *[tree] * 100, "-size", "+1M"]),
        Program("static: a copier", [str(folder / "static"), "100000"]),
        Program("fortified: a copier", [str(folder / "fortified"), "100000"]),
        Program("stdio: sed", ["sed", "s/two/2/", *[str(folder / "text")] * 3]),
        Program("stdio: sha256sum", ["sha256sum", *sorted(map(str, Path(tree).glob("*/*"))) * 5]),
        Program("Go: hashing a tree", [str(folder / "walk"), *[tree] * 5]),
        Program("Go: hashing a tree, for longer", [str(folder / "walk"), *[tree] * 14]),
        _java(folder, 100_000),
    ]


def account_subject(folder: Path, *flags: str) -> str:
    """Builds the tests' program whose time goes on one known thing, and returns its path."""
    source = Path(__file__).parents[1] / "tests" / "subjects" / "account_subject.c"
    subprocess.run(
        ["cc", "-O1", *flags, source, "-o", path := folder / f"subject{''.join(flags)}"], check=True
    )
    return str(path)


def whole_programs(folder: Path) -> list[Program]:
    """Each ends by itself after about 0.6 s, so that getrusage can split its time."""
    kinds = {program.name: program for program in kinds_of_program(folder)}
    tree, dd = str(folder / "tree"), ["dd", "if=/dev/zero", "of=/dev/null"]
    python = "for _ in range(26): bytes(b'x') * 40_000_000; sum(range(100_000))"
    (folder / "numbers").write_text("".join(f"{n * 7919 % 999_983}\n" for n in range(1_600_000)))
    return [
        Program("dd, bs=512", [*dd, "bs=512", "count=1300000"]),
        Program("dd, bs=64K", [*dd, "bs=64K", "count=550000"]),
        Program("find", ["find", *[tree] * 90, "-size", "+1M"]),
        Program("grep -r", ["grep", "-rc", "line 77 ", *[tree] * 28]),
        _sqlite(folder, 50_000),
        Program("Python, large buffers", [sys.executable, "-I", "-S", "-c", python]),
        Program("sort", ["sort", "--parallel=1", "-n", str(folder / "numbers")]),
        kinds["Go: hashing a tree, for longer"],
    ]
