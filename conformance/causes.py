"""Sorts a row's failures under the findings that explain them."""

import re
from collections import Counter, defaultdict
from typing import Any

from rows import ROOT, Refusal, Row
from summary import Record

NUMBER = re.compile(r"-?[\d.]+(e[-+]?\d+)?")


def anchor_of(finding: str) -> str:
    if f"### {finding}" not in (ROOT / "docs/findings.md").read_text().splitlines():
        raise Refusal(f"docs/findings.md has no section '{finding}'")
    return re.sub(r"[^\w -]", "", finding.lower()).replace(" ", "-")


def names_of(failure: Record) -> dict[str, Any]:
    """What a rule can speak of. An id leaves out the keys that have their defaults."""
    keys: dict[str, Any] = defaultdict(int, b=1, hq=1, ring=1, ulysses=1, grad=1)
    for key, _, text in (pair.partition("=") for pair in failure["case"].split(",")):
        # `inf` is a fill's name, and not a number.
        keys[key] = float(text) if NUMBER.fullmatch(text) else text
    for key, like in (("hkv", "hq"), ("skv", "sq"), ("dv", "d")):
        keys.setdefault(key, keys[like])
    keys.update({"reason": "", "gates": []} | failure)
    return keys


def count_causes(row: Row, failures: list[Record]) -> Counter[str | None]:
    """Each failure counts under the first rule that holds for it, or under None."""

    def holds(rule: str, failure: Record) -> bool:
        try:
            return bool(eval(f"({rule})", {}, names_of(failure)))
        except (SyntaxError, TypeError) as error:
            raise Refusal(f"rows.toml: [{row.name}]: '{rule}': {error}") from None

    return Counter(
        next((finding for finding, rule in row.causes.items() if holds(rule, failure)), None)
        for failure in failures
    )
