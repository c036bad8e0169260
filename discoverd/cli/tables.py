"""Prints the daemon's answers for people.

Columns are only padded, never wrapped or cut, so rows stay whole for grep and large sets are quick.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import click

_COLOURS = {
    **dict.fromkeys(("ready", "fresh", "applied", "current", "joined"), "green"),
    **dict.fromkeys(("draining", "stale", "waiting", "running", "behind", "held"), "yellow"),
    **dict.fromkeys(("rejected", "refused", "unknown", "failing", "left"), "red"),
}


def status(now: dict[str, Any]) -> None:
    etcd = now["etcd"]
    link = f"connected to {etcd['endpoint']}" if etcd["connected"] else f"down: {etcd['error']}"
    click.echo(text(f"etcd {link}; synced through revision {now['revision']}"))
    for endpoint, cluster in etcd["other_clusters"].items():
        click.echo(text(f"{endpoint} belongs to another cluster, {cluster}"))
    counts = "ready", "draining", "filtered", "rejected"
    _table(
        ["service", "state", *counts, "note"],
        (
            [name, each["state"], *(each[count] for count in counts), _note(each)]
            for name, each in now["services"].items()
        ),
    )
    _table(
        ["pattern", "state", "services", "note"],
        (
            [
                name,
                p["state"],
                p["services"],
                "; ".join(filter(None, [p["error"], p.get("hint"), *p["problems"]])),
            ]
            for name, p in now["patterns"].items()
        ),
    )
    _table(
        ["consumer", "kind", "state", "services", "note"],
        (
            [
                c["name"],
                c["kind"],
                "current" if c["current"] else "behind",
                _some(c["services"], c["more_services"]),
                _lag(c),
            ]
            for c in now["consumers"]
        ),
    )
    if now["more_consumers"]:
        click.echo(f"and {now['more_consumers']} more consumer(s)")
    _table(
        ["hook", "state", "error"], ([n, h["state"], h["error"]] for n, h in now["hooks"].items())
    )
    for name, count in now.get("dns", {}).get("left_out", {}).items():
        click.echo(f"dns: {count} ready address(es) of {name} do not fit into an SRV answer")
    for section in ("config", "state", "xds"):
        if error := now[section]["error"]:
            click.echo(text(f"{section}: {error}"))
    if error := now["state"]["history_error"]:
        click.echo(text(f"history: {error}"))
    if member := now.get("fleet"):
        click.echo(text(f"fleet {member['prefix']}: this is {member['name']}"))
        for line in (*member["rules"], *member["problems"]):
            click.echo(text(f"  {line}"))


def fleet(
    sidecars: dict[str, Any], rules: list[tuple[str, str]], unreadable: dict[str, str]
) -> None:
    rows = ([name, s["state"], "; ".join(s["notes"])] for name, s in sorted(sidecars.items()))
    _table(["sidecar", "state", "note"], rows)
    _table(["service", "rule"], rules)
    _table(["unreadable rule", "reason"], unreadable.items())
    click.echo(f"{len(sidecars)} sidecar(s), {len(rules)} rule(s)")


def address_set(answer: dict[str, Any]) -> None:
    _heading(answer, f"{len(answer['instances'])} instance(s)")
    _table(
        ["address", "state", "version", "key", "labels"],
        (
            [
                each["address"],
                each["state"] + (" (held)" if each.get("held") else ""),
                each["version"],
                each["key"],
                ",".join(f"{name}={value}" for name, value in each["labels"].items()),
            ]
            for each in answer["instances"]
        ),
    )


def explanation(answer: dict[str, Any]) -> None:
    _heading(answer, f"{len(answer['keys'])} key(s)")
    _table(
        ["key", "status", "address", "version", "reason"],
        (
            [
                row["key"],
                "would go" if row.get("what_if") else row["status"],
                row.get("address"),
                row.get("version"),
                row["reason"],
            ]
            for row in answer["keys"]
        ),
    )
    if "would_remove" in answer:
        click.echo(f"This filter would remove {answer['would_remove']} instance(s).")
    if "warning" in answer:
        click.secho(f"Warning: {answer['warning']}.", fg="red")


def history(answer: dict[str, Any]) -> None:
    columns = "time", "service", "event", "address", "version", "key", "reason"
    _table(columns, ([event.get(column) for column in columns] for event in answer["events"]))
    more = f", and {answer['earlier']} earlier" if answer["earlier"] else ""
    click.echo(f"{len(answer['events'])} event(s){more}")
    if "warning" in answer:
        click.secho(text(f"Warning: {answer['warning']}."), fg="red")


def _some(names: list[str], more: int) -> str:
    return ",".join(names) + (f" and {more} more" if more else "")


def _lag(consumer: dict[str, Any]) -> str:
    held_up = _some(consumer["holds_up"], consumer["more_holds_up"])
    lag = f"for {consumer['lag_seconds']:.1f} s" + (held_up and f"; holds up {held_up}")
    return "" if consumer["current"] else lag


def _heading(answer: dict[str, Any], count: str) -> None:
    line = (
        f"{answer['service']}: {count} at revision {answer['revision']}, digest {answer['digest']}"
    )
    click.echo(
        line + (click.style(f" STALE ({_note(answer)})", fg="yellow") if answer["stale"] else "")
    )


def _note(service: dict[str, Any]) -> str:
    notes = [
        "fallback addresses" if service.get("fallback") else None,
        f"{age:.0f} s old" if service["stale"] and (age := service.get("age_seconds")) else None,
        f"{service['held']} held" if service.get("held") else None,
        service.get("error"),
        service.get("hint"),
    ]
    return "; ".join(filter(None, notes))


def _table(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    cells = [[title.upper() for title in titles], *([text(cell) for cell in row] for row in rows)]
    if len(cells) == 1:
        return
    widths = [min(max(map(len, column)), 60) for column in zip(*cells, strict=True)]

    def pad(cell: str, width: int) -> str:
        shown = click.style(cell, fg=_COLOURS[cell]) if cell in _COLOURS else cell
        return shown + " " * (width - len(cell))

    lines = ["  ".join(map(pad, row, widths, strict=True)).rstrip() for row in cells]
    click.echo("\n".join(lines) + "\n")


def text(value: object) -> str:
    """Text from records must not reach the terminal as escape sequences."""
    shown = "" if value is None else str(value)
    return shown if shown.isprintable() else repr(shown)[1:-1]
