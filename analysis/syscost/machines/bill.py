"""`bill`: the mitigations that a kernel has on, what each costs, and what a program pays."""

import copy
import os
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import msgspec

from syscost.cards.card import Card, Shown
from syscost.cards.tables import Table
from syscost.cards.words import percent
from syscost.core.errors import SyscostError
from syscost.core.installation import find_extension
from syscost.core.schemas import Host
from syscost.core.units import counted
from syscost.experiments.catalog import make_request
from syscost.host.description import describe_host, host_line
from syscost.host.limits import choose_cpu
from syscost.host.mitigations import IBPB, Payer, active
from syscost.machines.boots.result import SHARE_OF_CALL, Boots
from syscost.machines.prices import (
    CYCLES,
    BillResults,
    Charge,
    Prices,
    barrier_ns,
    empty_call,
    make_bill,
)
from syscost.readers.published import published_table
from syscost.readers.reading import Evidence, ReadingLike, combine, reports_of
from syscost.readers.report import EVENTS
from syscost.readers.run_files import is_run_file
from syscost.results.measure import measure_request
from syscost.results.measurement import Measurement, RunLike, load, summary_of
from syscost.stats.estimate import Estimate
from syscost.stats.summary import Summary


def _overhead(charge: Charge) -> str:
    if charge.paid or charge.overhead.value is None:
        return "not paid" if charge.paid is False else percent(charge.overhead)
    return f"{percent(Estimate(charge.overhead.value))} if paid"


def _table(bill: BillResults) -> Table:
    return [
        {"mitigation": charge.mitigation, "taxes": charge.event, "ns each": str(charge.ns)}
        | ({"overhead": _overhead(charge)} if bill.has_program else {})
        | {"how": f"{charge.provenance}: {charge.note}"}
        for charge in bill.charges
    ]


def _lines(bill: BillResults) -> list[str]:
    paid = [charge for charge in bill.charges if charge.payer is Payer.EVERY_PROGRAM]
    lines = []
    if bill.host.get("pti") is False and paid:
        lines.append(
            f"PTI is off, but every program pays for {counted(len(paid), 'other mitigation')}. A "
            "cost that is unknown is not zero."
        )
    if any(charge.provenance == "published" for charge in bill.charges):
        lines.append(f"The published costs are from {published_table(CYCLES)['credit'][0]}.")
    return lines


def with_bill(card: Card, bill: BillResults) -> Card:
    """Returns the card with the bill beneath it."""
    closing = [*card.closing, *_lines(bill), *bill.warnings]
    return replace(card, tables=[*card.tables, _table(bill)], closing=closing)


def bill_card(bill: BillResults) -> Card:
    title, lines = "The mitigations' bill", [f"For {host_line(bill.host)}.", *_lines(bill)]
    if not bill.charges:
        lines.append("The kernel reports no mitigation that is on.")
    if bill.has_program and bill.unpriced:
        title += f" is incomplete: it has no figure for {counted(len(bill.unpriced), 'mitigation')}"
        lines += [f"The rest add {percent(bill.total)}."] if bill.total.value is not None else []
    elif bill.has_program:
        title += f": {percent(bill.total)}"
    if bill.has_program:
        lines.append(
            "An overhead is the cost times the program's rate of that event. It is unknown where "
            "the event cannot be counted, and its interval allows for a real call's higher cost."
        )
    return Card(title, lines, [_table(bill)], bill.warnings)


class Bill(Shown):
    """Each mitigation that is on, with its event and its cost. Made by `bill` and `doctor`.

    Example:
        >>> first = sc.bill(sc.Study("reference")["calls"]).charges[0]
    """

    def __init__(self, results: BillResults) -> None:
        self._results = results

    @property
    def charges(self) -> list[Charge]:
        """Each has a `mitigation`, `event`, `ns`, `provenance`, `payer` and `overhead`."""
        return list(self._results.charges)

    @property
    def overhead(self) -> Estimate:
        """What the program pays for those that can be priced. It leaves out the `unpriced`."""
        return self._results.total

    @property
    def unpriced(self) -> list[str]:
        """The mitigations that the program pays or may pay for, and that `overhead` leaves out."""
        return self._results.unpriced

    @property
    def warnings(self) -> list[str]:
        """Sentences about what the kernel does not say, and boots that could not be used."""
        return list(self._results.warnings)

    def to_json(self) -> dict[str, Any]:
        """Returns what `syscost bill --json` prints.

        Example:
            >>> found = sc.bill(sc.Study("reference")["calls"]).to_json()
        """
        return {
            "charges": msgspec.to_builtins(self.charges),
            "overhead": self.overhead.to_json(),
            "unpriced": self.unpriced,
            "host": copy.deepcopy(self._results.host),
            "warnings": self.warnings,
        }

    def _card(self) -> Card:
        return bill_card(self._results)


def _ghz(run: Measurement) -> float | None:
    if isinstance(run, Evidence):
        return run._ghz
    ns, cycles = (empty_call(run._summary, quantity).value for quantity in ("ns", "cycles"))
    return cycles / ns if cycles and ns else None


def _switched_here(host: Host) -> dict[str, Estimate]:
    """Times the mitigations that this process can switch on and off, and returns them by name."""
    can_ask = any(each.name == IBPB.name and each.opt_in for each in active(host))
    ns = barrier_ns() if can_ask else None
    return {} if ns is None else {IBPB.name: ns}


def prices_here(host: Host) -> Prices:
    """Times this machine's clock, and whatever can be switched on and off without root."""
    if find_extension() is None:
        return Prices(host)
    asked = make_request("syscall", {"call": SHARE_OF_CALL}, 0.1, 1, counters=False)
    run = measure_request(replace(asked, is_incidental=True), None, resume=False, progress=False)
    return Prices(host, _ghz(run), _switched_here(host))


def _boot_runs(boots: Boots | Sequence[RunLike]) -> list[Summary]:
    if isinstance(boots, Boots):
        return [b.summary("syscall" if "syscall" in b.names else b.names[0]) for b in boots._boots]
    if isinstance(boots, str) or not isinstance(boots, Sequence) or len(boots) == 1:
        raise SyscostError("Bad boots: give what sc.boots returns, or a list of two or more runs.")
    return list(map(summary_of, boots))


def bill(*sources: Measurement | ReadingLike, boots: Boots | Sequence[RunLike] = ()) -> Bill:
    """Lists the mitigations that are on, with the event that each taxes and its cost.

    A cost is measured where `boots` differ in it or, with no run given, this machine can switch it.
    It is published where the CPU is in the published table, and otherwise unknown.

    Args:
        sources: A probe, or whatever `read` takes, gives a program's rates and so its bill. The
            host is that of the first run or probe among them, and by default this machine.
        boots: What `boots` returns, or runs of `syscall` with `call=getpid` under several boots.

    Example:
        >>> sc.bill(sc.probe("dd if=/dev/zero of=/dev/null bs=512")).overhead
    """
    opened = [
        load(s) if isinstance(s, str | os.PathLike) and is_run_file(s) else s for s in sources
    ]
    runs = [source for source in opened if isinstance(source, Measurement)]
    told = [s for s in opened if isinstance(s, Evidence) or not isinstance(s, Measurement)]
    values, booted = combine(reports_of(told)).values if told else {}, _boot_runs(boots)
    rates = {event: values.get(f"{event}_per_cpu_s") for event in EVENTS} if told else None
    # A run's bill times nothing, so that it is the same wherever and whenever it is replayed.
    if runs:
        prices = Prices(runs[0].host, _ghz(runs[0]))
    else:
        prices = prices_here(describe_host(choose_cpu() if sys.platform == "linux" else 0))
    # Pasted rates are those of some other process than the one that described the host.
    is_pasted = told and not (runs and isinstance(runs[0], Evidence))
    results = make_bill(replace(prices, boots=booted), rates, {} if is_pasted else prices.host)
    if rates and rates["syscalls"] is None:
        results.warnings.append("The program's syscalls per CPU-second are unknown.")
    return Bill(results)
