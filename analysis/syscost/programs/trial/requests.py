"""How many requests a load command made, from its own output."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from syscost.programs.launch.starter import RunFailed
from syscost.readers import pgbench, redis_benchmark, sysbench, wrk
from syscost.readers.text import Text

TOOLS = "wrk, redis-benchmark, pgbench or sysbench"
_USUAL_REDIS_REQUESTS = "100000"


class Requests(NamedTuple):
    made: float
    warnings: Sequence[str] = ()


def _asked_of_redis(command: Sequence[str]) -> int | None:
    """Returns the -n of the command's redis-benchmark, which prints no count with -q or --csv.

    That is None if the words do not show it, as when a script runs the tool.
    """
    # An option that follows a shell's operator belongs to another program.
    uses = re.findall(r"(?:redis|valkey)-benchmark\b([^|;&<>\n]*)", " ".join(command))
    asked = {[_USUAL_REDIS_REQUESTS, *re.findall(r"\s-n\s+(\S+)", use)][-1] for use in uses}
    is_plain = (
        len(asked) == 1 and min(asked).isdecimal() and not re.search(r"\$[@*]", "".join(uses))
    )
    return int(min(asked)) if is_plain else None


def requests_in(output: str, command: Sequence[str]) -> Requests | None:
    """Returns the requests that a load made, or None if its output does not show them."""
    for reader in (wrk, redis_benchmark, pgbench, sysbench):
        try:
            report = reader.read(Text("the load's output", output))
        except ValueError:
            continue
        if report is None:
            continue
        usual = _asked_of_redis(command) if reader is redis_benchmark else 0
        count = failed = 0.0
        for values in report.runs:
            if (made := values.get("requests", usual)) is None:
                return None
            count += made
            failed += values.get("failed_requests", 0)
        if failed >= count / 2:
            raise RunFailed(f"{report.tool} made {count:,.0f} requests, and {failed:,.0f} failed.")
        said = [f"Some of {report.tool}'s requests failed."] if failed else []
        return Requests(count, said)
    return None
