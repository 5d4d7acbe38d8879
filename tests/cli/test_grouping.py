"""How reports show diagnoses, and group failures by them. The diagnoses are planted in results."""

import json
from xml.etree import ElementTree

import pytest
from test_report import FAULT, HOSTILE, browse

WIDE, LATE = "The window is too wide.", "The diagonal is late."


def diagnosed(cause, *alike, detail=""):
    return {"diagnosis": {"cause": cause, "detail": detail, "alike": alike}}


def merged(tool, changes):
    """The reports of one real failure, copied once for each of these changes to its record."""
    case = "dtype=bf16,sq=2,skv=257,d=8,grad=0"
    results = tool.run(FAULT, "--case", case, status=1).results
    (record,) = results["cases"]
    record.pop("diagnosis", None)
    results["cases"] = [record | {"case": f"{case},seed={n}"} | x for n, x in enumerate(changes)]
    (tool.folder / "planted.json").write_text(json.dumps(results))
    return tool("merge", "planted.json", "--out", "out", status=1)


def test_one_bug_makes_one_group(tool):
    known = {"status": "skipped", "cause": "known-failure"}
    outcome = merged(
        tool,
        [
            diagnosed("O is all zeros.", "O is unwritten."),
            diagnosed(LATE, WIDE, WIDE, "Second.", "Third."),
            diagnosed(WIDE, detail="The kernel is right for window=32:0."),
            {},
            diagnosed(WIDE) | known,
            diagnosed(WIDE),
            diagnosed("O is unwritten.", "O is all zeros."),
            diagnosed("O is unwritten.", "O is all zeros."),
            diagnosed(WIDE, LATE),
            diagnosed(LATE),
        ],
    )
    summary = outcome.results["summary"]
    assert summary["undiagnosed"] == 1
    assert summary["diagnoses"] == [
        {"cause": WIDE, "failed": 4, "cases": [1, 2, 5, 8]},
        {"cause": "O is unwritten.", "failed": 3, "cases": [0, 6, 7]},
        {"cause": LATE, "failed": 1, "cases": [9]},
    ]
    table = (
        f"failures by diagnosis:\n     4  {WIDE}\n     3  O is unwritten.\n     1  {LATE}\n"
        "     1  with no diagnosis\n"
    )
    assert table in outcome.out and table in (tool.folder / "out/summary.md").read_text()
    first = f"seed=2\n  diagnosis: {WIDE} The kernel is right for window=32:0.\n  outside the error"
    assert first in outcome.out
    alike = "".join(f"  this case cannot tell that from: {x}\n" for x in (WIDE, WIDE, "Second."))
    assert f"seed=1\n  diagnosis: {LATE}\n{alike}  outside the error" in outcome.out


def test_the_terminal_shows_only_the_largest_groups(tool):
    outcome = merged(tool, [diagnosed(f"Cause {n}.") for n in [*range(8), 7]])
    assert len(outcome.results["summary"]["diagnoses"]) == 8
    assert "diagnosis:\n     2  Cause 7.\n" in outcome.out
    assert "     1  Cause 4.\n     2  with another diagnosis\n0 passed" in outcome.out


def test_nothing_is_said_without_a_diagnosis(tool):
    outcome = merged(tool, [{}, {"diagnosis": "of another form"}])
    assert outcome.results["summary"]["undiagnosed"] == 2 and "diagnosis" not in outcome.out
    assert "by diagnosis" not in (tool.folder / "out/report.html").read_text()


@pytest.mark.heavy
def test_a_group_links_to_its_cases_and_stays_text(tool):
    outcome = merged(tool, [diagnosed(LATE), diagnosed(WIDE, HOSTILE), diagnosed(HOSTILE), {}])
    failures = ElementTree.parse(tool.folder / "out/junit.xml").findall(".//failure")
    assert failures[2].text.startswith(f"diagnosis: {HOSTILE}\n")
    groups, images, views = browse(
        tool,
        """return [texts("#diagnoses td"), all("img").length, all("#diagnoses a").map((link) => {
          location.hash = link.hash;
          onhashchange();
          return [texts(".case .id").map((id) => id.at(-1)), texts(".case td:last-child"),
            all("select")[2].value];
        })];""",
    )
    assert groups == ["2 failed", HOSTILE, "1 failed", LATE, "1 failed", "No diagnosis."]
    assert images == 0 and views == [
        [["1", "2"], [HOSTILE, HOSTILE], HOSTILE],
        [["0"], [LATE], LATE],
        [["3"], [outcome.cases[3]["reason"]], "none"],
    ]


def test_a_resumed_run_groups_its_earlier_failures(tool):
    cases = [f"--case=dtype=bf16,sq=2,skv={keys},d=8,grad=0" for keys in (257, 8)]
    tool.run(FAULT, *cases, status=1)
    log = tool.folder / "out/results.jsonl"
    run, *records = map(json.loads, log.read_text().splitlines())
    failure = next(x for x in records if x.get("status") == "failed") | diagnosed(WIDE)
    log.write_text(f"{json.dumps(run)}\n{json.dumps(failure)}\n")
    summary = tool.run(FAULT, *cases, "--resume", status=1).results["summary"]
    assert summary["passed"] == 1
    assert summary["diagnoses"] == [{"cause": WIDE, "failed": 1, "cases": [0]}]
