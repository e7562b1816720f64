"""What a bill of mitigations shows of itself."""

from dataclasses import replace

from syscost.display.card import Card, Table
from syscost.display.words import percent
from syscost.host.facts import host_line
from syscost.host.mitigations import Payer
from syscost.model.bill import BillResults, Charge
from syscost.model.mitigations import CYCLES
from syscost.readers.published import published_table
from syscost.stats.estimate import Estimate
from syscost.units import counted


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
