"""The rows of the table, as rows.toml gives them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import tomllib

FOLDER = Path(__file__).resolve().parent
ROOT = FOLDER.parent


class Refusal(Exception):
    """What is wrong with a row, a run or an argument, in words for the user."""


@dataclass(frozen=True)
class Row:
    """rows.toml explains each field."""

    name: str
    title: str
    kernel: str
    options: Sequence[str] = ()
    suite: str = "auto"
    requirements: str = "main"
    conda: str = ""
    repository: str = ""
    commit: str = ""
    imported: bool = False
    note: str = ""
    causes: Mapping[str, str] = field(default_factory=dict)

    @property
    def stored(self) -> Path:
        return FOLDER / "results" / f"{self.name}.jsonl"


def load_rows() -> dict[str, Row]:
    rows = {}
    for name, fields in tomllib.loads((FOLDER / "rows.toml").read_text()).items():
        try:
            rows[name] = Row(name, **fields)
        except TypeError as error:
            raise Refusal(f"rows.toml: [{name}]: {error}") from None
        if bool(rows[name].repository) != bool(rows[name].commit):
            raise Refusal(f"rows.toml: [{name}] needs both a repository and a commit, or neither")
    return rows
