"""Runs rows of the conformance table, stores their summaries, and writes docs/conformance.md."""

import argparse
import sys
from pathlib import Path

import render
import runs
import summary
from rows import Refusal, Row, load_rows


def named_folder(text: str) -> tuple[str, Path]:
    name, equals, folder = text.partition("=")
    if not equals or not Path(folder).is_dir():
        raise argparse.ArgumentTypeError(f"'{text}' is not a name, '=' and a folder that exists")
    return name, Path(folder).resolve()


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser("scripts/conformance", description=__doc__, allow_abbrev=False)
    what = parser.add_mutually_exclusive_group()
    what.add_argument("rows", nargs="*", default=[], metavar="ROW", help="by default, all of them")
    what.add_argument("--render", action="store_true", help="run nothing; only write the table")
    what.add_argument(
        "--import",
        dest="imports",
        action="append",
        type=named_folder,
        metavar="ROW=DIR",
        help="run nothing; take a row's results from the folder that `attncheck run --out` wrote",
    )
    parser.add_argument(
        "--checkout",
        action="append",
        default=[],
        type=named_folder,
        metavar="OWNER/NAME=DIR",
        help="a checkout of a row's repository, without which its stored summary stands",
    )
    parser.add_argument("--jobs", type=int, default=1, help="how many cases to run side by side")
    return parser.parse_args()


def keep(row: Row, folder: Path) -> None:
    records = summary.summarise(folder)
    if records[0]["suite"] != row.suite:
        raise Refusal(f"{folder} has the suite {records[0]['suite']}, and the row has {row.suite}")
    records[0] |= {"commit": row.commit} if row.commit else {}
    summary.store(records, row.stored)
    print("{}: {passed} passed, {failed} failed, {skipped} skipped".format(row.name, **records[0]))


def run_rows(rows: list[Row], checkouts: dict[str, Path], named: bool, jobs: int) -> bool:
    """One row that cannot run does not stop the others. Returns whether all that should run did."""
    complete = True
    for row in rows:
        checkout = checkouts.get(row.repository)
        if row.imported or (row.repository and not checkout):
            lacks = "--import" if row.imported else f"--checkout {row.repository}=DIR"
            print(f"{row.name}: it needs {lacks}, so its stored summary stands")
            complete &= not named
            continue
        print(f"{row.name}: running {row.suite}", flush=True)
        try:
            keep(row, runs.run(row, checkout, jobs))
        except Refusal as error:
            print(f"{row.name}: {error}", file=sys.stderr)
            complete = False
    return complete


def main() -> int:
    arguments, rows = parse(), load_rows()
    imports, checkouts = dict(arguments.imports or []), dict(arguments.checkout)
    if unknown := {*arguments.rows, *imports} - rows.keys():
        raise Refusal(f"there is no row '{min(unknown)}'; the rows are: {', '.join(rows)}")
    if unknown := checkouts.keys() - {row.repository for row in rows.values()}:
        raise Refusal(f"no row has the repository '{min(unknown)}'")
    for name, folder in imports.items():
        keep(rows[name], folder)
    complete = True
    if not (arguments.render or imports):
        chosen = [rows[name] for name in arguments.rows or rows]
        complete = run_rows(chosen, checkouts, bool(arguments.rows), arguments.jobs)
    render.PAGE.write_text(render.page_with(rows.values()))
    return 0 if complete else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Refusal as error:
        print(f"scripts/conformance: {error}", file=sys.stderr)
        sys.exit(2)
