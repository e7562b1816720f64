"""What sets of boots, fleets and the steps for real reboots show of themselves."""

from collections.abc import Mapping, Sequence

from syscost.display.card import Card, Command
from syscost.display.words import setting_value, source_line
from syscost.host.boot_state import state_of
from syscost.host.description import Host
from syscost.host.facts import host_line
from syscost.stats.boots import SHARE_OF_CALL, Boot, mitigation_share
from syscost.stats.estimate import Estimate
from syscost.stats.fleet import CrossSection, Member
from syscost.units import counted

_SWITCH = {True: "on", False: "off", None: "unknown"}


def point_label(section: CrossSection) -> str:
    """Such as `syscall with call=getpid`."""
    settings = (
        f"{name}={setting_value(name, value)}"
        for name, value in section.params.items()
        if value is not None and name in section.summary.settings
    )
    return f"{section.experiment} with {', '.join(settings)}"


def boots_source(boots: Sequence[Boot]) -> str:
    return source_line(boots[0].provenance, boots[0].host | {"pti": None}, None)


def _known_columns(columns: Mapping[str, Sequence[Estimate]]) -> dict[str, list[str]]:
    return {
        name: [
            "-" if e.value is None else format(e, "z.0%" if name.endswith("share") else "")
            for e in column
        ]
        for name, column in columns.items()
        if any(e.value is not None for e in column)
    }


def boots_card(boots: Sequence[Boot], rounds: int, warnings: Sequence[str]) -> Card:
    figures = _known_columns(
        {
            f"{SHARE_OF_CALL} ns": [b.estimate("syscall", "ns", call=SHARE_OF_CALL) for b in boots],
            "mitigations' share": [mitigation_share(b, boots)[0] for b in boots],
            "a flush adds, ns": [b.estimate("flush", "refill_ns") for b in boots],
        }
    )
    table = [
        {"cmdline": b.label, "PTI": _SWITCH[b.host["pti"]], "PCID": _SWITCH[b.host["pcid"]]}
        | {name: column[i] for name, column in figures.items()}
        for i, b in enumerate(boots)
    ]
    lines = [
        boots_source(boots),
        f"{counted(rounds, 'boot')} of each command line, with the runs "
        f"{', '.join(boots[0].names)}. PTI and PCID are as each guest reports them. "
        "Brackets hold 95% intervals.",
    ]
    return Card("Boots", lines, [table], warnings)


def fleet_card(
    members: Sequence[Member], section: CrossSection | None, warnings: Sequence[str]
) -> Card:
    times = {m.name: str(row.estimates["ns"]) for m, row in section.rows} if section else {}
    table = [
        {name: str(m.labels[name] or "unknown") for name in ("run", "state")}
        | {"ns": times.get(m.name, "-"), "provenance": m.summary.provenance}
        | {name: str(m.labels[name] or "unknown") for name in ("kernel", "cpu")}
        for m in members
    ]
    hosts = counted(len({member.host for member in members}), "host")
    lines = [f"{counted(len(members), 'run')} of {hosts}. Each figure is one run's own."]
    if section:
        about = f"ns is for {point_label(section)}. Brackets hold 95% intervals."
        lines.append(" ".join([about, *section.notes]))
    return Card("Fleet", lines, [table], warnings)


def reboots_card(host: Host, configurations: Mapping[str, str], warnings: Sequence[str]) -> Card:
    lines = [
        f"This boot: {state_of(host)}; parameters: {' '.join(host['boot_parameters']) or 'none'}.",
        "Boot once with each line of the table on the kernel's command line. In GRUB's menu, "
        "press e and add it to the linux line, which lasts for one boot. syscost edits nothing.",
        "In the first boot:",
        Command("syscost measure sweep --set treatment=none --out base.parquet"),
        "In each of the others:",
        Command("syscost repeat base.parquet --out treated.parquet"),
        Command("syscost compare base.parquet treated.parquet"),
    ]
    table = [{"boot parameters": words, "gives": why} for words, why in configurations.items()]
    return Card(f"Real reboots of {host_line(host | {'pti': None})}", lines, [table], warnings)
