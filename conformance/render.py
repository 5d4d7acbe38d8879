"""The table of docs/conformance.md, from the stored summaries."""

import re
from collections.abc import Iterable

import summary
from causes import anchor_of, count_causes
from rows import ROOT, Refusal, Row
from summary import Record

PAGE = ROOT / "docs/conformance.md"
TABLE = re.compile(r"(?<=<!-- scripts/conformance writes this table. -->\n\n)(\|.*\n)*")
COLUMNS = ("Kernel", "Version", "Ran on", "Covered", "Result", "Declared")
# Nearly every kernel has these, or they only say how another feature is laid out.
UNREMARKABLE = {"singleton-strides", "diagonal", "negative-window", "per-rank", "self-sharding"}


def code(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def version(row: Row, run: Record) -> str:
    # NumPy only carries the arrays, and OpenVINO's build number is longer than the rest of a row.
    text = re.sub(r", NumPy \S+$|-\d+-\w+-releases/[^,]*", "", run["version"])
    if not row.repository:
        return text
    tree = f"https://github.com/{row.repository}/tree/{row.commit}"
    return f"[{row.repository} {row.commit[:8]}]({tree}), on {text}"


def place(row: Row, run: Record) -> str:
    on_cpu = run["device"].startswith("cpu")
    words = [f"CPU ({run['cpu']})" if on_cpu else run["device"]]
    words += ["emulated"] * run["emulated"]
    words += [path for path in run["paths"] if path in ("interpreted", "stand-in", "compiled")]
    if {"per-rank", "self-sharding"} & set(run["coverage"]["features"]):
        words.append("sharded")
    return "; ".join(filter(None, [", ".join(words), row.note]))


def covered(run: Record) -> str:
    coverage = run["coverage"]
    sizes = sorted({min(coverage["head_sizes"]), max(coverage["head_sizes"])})
    features = sorted(set(coverage["features"]) - UNREMARKABLE)
    parts = [
        f"`{run['suite']}`: {', '.join(coverage['dtypes'])}",
        f"d {' to '.join(map(str, sizes))}",
        f"up to {coverage['keys']:,} keys",
        "forward and backward" if "backward" in run["declared"] else "forward",
        ", ".join(features),
    ]
    return "; ".join(filter(None, parts))


def result(row: Row, run: Record, failures: list[Record]) -> str:
    counts = [f"{run[word]} {word}" for word in ("passed", "failed", "skipped") if run[word]]
    lines = [f"**{', '.join(counts)}**"]
    for finding, count in count_causes(row, failures).most_common():
        link = finding and f"[{finding}](findings.md#{anchor_of(finding)})"
        lines.append(f"{count}: {link or 'cause not established'}")
    return "<br>".join(lines)


def declared(run: Record) -> str:
    said = run["declared"]
    passes = {name: said[name] for name in ("forward", "backward") if name in said}
    classes = [" or ".join(f"`{word}`" for word in plan["classes"]) for plan in passes.values()]
    parts = [classes[0] if len(set(classes)) == 1 else "{} forward, {} backward".format(*classes)]
    parts += [
        f"up to {plan['partials']} {name} partials"
        for name, plan in passes.items()
        if plan["partials"]
    ]
    parts += [
        f"{key}: {code(said[key])}" for key in ("habits", "quantized", "undefined") if said[key]
    ]
    return "; ".join(parts)


def cells(row: Row, records: list[Record]) -> list[str]:
    run, *failures = records
    if run.get("commit", "") != row.commit:
        raise Refusal(f"the stored summary of {row.name} is of another commit; run that row again")
    title = f"{row.title}<br>`{row.name}`"
    about = [title, version(row, run), place(row, run), covered(run)]
    return [*about, result(row, run, failures), declared(run)]


def page_with(rows: Iterable[Row]) -> str:
    """A row that has never run is left out."""
    lines = [
        COLUMNS,
        *(cells(row, summary.load(row.stored)) for row in rows if row.stored.exists()),
    ]
    table = [f"| {' | '.join(line)} |\n" for line in lines]
    table.insert(1, "|---" * len(COLUMNS) + "|\n")
    page, found = TABLE.subn(lambda _: "".join(table), PAGE.read_text())
    if found != 1:
        raise Refusal(f"{PAGE} has lost the comment that marks its table")
    return page
