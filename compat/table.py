"""Prints the suites' results as a Markdown table."""

from collections import Counter

import click


def print_row(*cells: str) -> None:
    click.echo(f"| {' | '.join(cells)} |")


def print_head(*columns: str) -> None:
    print_row(*columns)
    print_row(*["---"] * len(columns))


def tally(verdicts: Counter[str]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()) or "none"
