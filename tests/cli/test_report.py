"""report.html and statement.html, in headless Chromium; and summary.md."""

import html
import json
import re
import subprocess

import pytest
from conftest import UNRULY

FAULT = "fault:tail-lone-key"
HOSTILE = "</script><img src=x onerror=document.title='run'><!--\n```\n<img> | \"&amp; \u200d"


def chromium(tool, *args):
    flags = [
        "--headless",
        "--no-sandbox",
        "--disable-gpu",
        f"--user-data-dir={tool.folder}/profile",
    ]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    argv = ["chromium", *flags, *offline, "--window-size=1280,900", *args]
    return subprocess.run(argv, capture_output=True, text=True, check=True, timeout=120).stdout


def browse(tool, script, address=""):
    """What the body of a function returns, once the report's own script has run."""
    page = tool.folder / "probed.html"
    page.write_text(
        (tool.folder / "out/report.html").read_text()
        + f"""<script>
        const all = (selector) => [...document.querySelectorAll(selector)];
        const texts = (selector) => all(selector).map((node) => node.textContent);
        const answer = JSON.stringify((() => {{ {script} }})());
        document.body.replaceChildren(Object.assign(document.createElement("output"),
            {{ textContent: answer }}));
        </script>"""
    )
    dom = chromium(tool, "--dump-dom", page.as_uri() + address)
    return json.loads(html.unescape(re.search("<output>(.*)</output>", dom, re.S)[1]))


@pytest.mark.heavy
def test_the_report_opens_on_the_verdict_and_a_failure(tool):
    outcome = tool.run(FAULT, "--suite", "smoke", status=1)
    seen = browse(
        tool,
        """return {
          top: texts("h1, .lead, .shared").join(" "),
          grid: all("#grid a").map((a) => [a.hash, a.textContent]),
          first: texts(".case .id")[0], repro: texts(".repro"), tensors: texts(".details h3"),
          figures: all(".details svg").map((figure) => figure.getAttribute("aria-label")),
          worst: texts(".worst td")[0], marks: all("#plot path").map((p) => p.getAttribute("d")),
          spills: document.documentElement.scrollWidth > innerWidth };""",
    )
    first = next(case for case in outcome.cases if case["status"] == "failed")
    top = "failed 95 passed, 7 failed, 0 skipped. The passing cases meet class flash"
    assert top in seen["top"]
    assert "all 7 have skv % 256 = 1" in seen["top"]
    assert ["#status=failed&feature=mask&text=dtype%3Dfp16,", "✗1"] in seen["grid"]
    assert (seen["first"], seen["repro"]) == (first["case"], [first["repro"]])
    assert seen["tensors"] == first["fails"] and len(seen["figures"]) == 2 * len(first["fails"])
    assert json.loads(seen["worst"]) == first["tensors"]["o"]["worst"]["index"]
    assert seen["marks"][0].count("M") > 30 and seen["marks"][1].count("M") >= 5
    assert not seen["spills"]

    address = "#status=failed&feature=mask&text=dtype%3Dfp16,"
    assert browse(tool, 'return texts(".case .id")', address) == [
        "dtype=fp16,hq=2,sq=1,skv=513,d=64,mask=11qk"
    ]
    lengths, count = browse(
        tool,
        """const field = all("input")[0];
        field.value = "FP32 causal";
        field.dispatchEvent(new Event("input"));
        for (const _ of "12")
          all("th button").find((b) => b.textContent.startsWith("keys")).click();
        return [texts(".case td:nth-child(3)"), texts("#count")[0]];""",
    )
    wanted = [c["case"] for c in outcome.cases if "fp32" in c["case"] and "causal" in c["case"]]
    assert count == f"{len(wanted)} of 102 cases" and len(lengths) == len(wanted)
    lengths = browse(tool, 'return texts(".case td:nth-child(3)").map(Number)', "#sort=-keys")
    assert lengths == sorted(lengths, reverse=True) and lengths[0] == 4097


@pytest.mark.heavy
def test_a_heat_map_marks_the_shard_edges(tool):
    tool.unruly("one-wrong", "--case", "dtype=bf16,sq=39,d=16,ring=3", status=1)
    edges, width = browse(
        tool,
        """const map = all(".details svg")[0], frame = map.querySelector("rect[fill=none]");
        const left = frame.x.baseVal.value;
        return [[...map.querySelectorAll(".edge")].map((edge) => edge.x1.baseVal.value - left),
          frame.width.baseVal.value];""",
    )
    assert [round(39 * edge / width) for edge in edges] == [13, 26]


@pytest.mark.heavy
@pytest.mark.nightly
def test_five_thousand_cases_are_drawn_a_page_at_a_time(tool):
    tool(
        "run", "--kernel", FAULT, "--case", "dtype=bf16,sq=2,skv=257,d=8", "--out", "one", status=1
    )
    results = json.loads((tool.folder / "one/results.json").read_text())
    (case,) = results["cases"]
    results["cases"] = [case | {"case": f"dtype=bf16,sq=2,skv={n + 3},d=8"} for n in range(5000)]
    (tool.folder / "one/results.json").write_text(json.dumps(results))
    tool("merge", "one", "--out", "out", status=1)
    count, nodes, rows = browse(
        tool,
        """const nodes = all("*").length;
        all("#cases > button")[0].click();
        return [texts("#count")[0], nodes, all(".case").length];""",
    )
    assert (count, rows) == ("5000 of 5000 cases", 200) and nodes < 3000


def hostile_run(tool):
    group = {"name": HOSTILE, "cases": ["dtype=bf16,sq=13,d=16", "dtype=bf16,sq=14,d=16"]}
    (tool.folder / "suite.yaml").write_text(json.dumps({"groups": [group]}))
    tool.unruly(
        "one-wrong", "--opt", f"do={HOSTILE}", "--opt=do=one-wrong", "--suite=suite.yaml", status=1
    )


@pytest.mark.heavy
def test_a_users_text_stays_text_in_the_browser(tool):
    hostile_run(tool)
    images, title, repro, count = browse(
        tool,
        'return [all("img").length, document.title, texts(".repro")[0], texts("#count")[0]]',
        "#text=onerror",
    )
    assert (images, count) == (0, "2 of 2 cases") and title != "run"
    assert HOSTILE.partition("'")[0] in repro


def test_a_users_text_stays_in_its_fence_in_markdown(tool):
    hostile_run(tool)
    text = (tool.folder / "out/summary.md").read_text()
    outside = re.sub(r"^(`{3,})text\n.*?^\1$", "", text, flags=re.M | re.S)
    assert "<img" in text and "<img" not in outside and "`" not in outside
    assert "&amp; \u200d" in text and "| plain | **1** of 2 |" in outside


@pytest.mark.heavy
@pytest.mark.parametrize("fixture", ["short_tool", pytest.param("tool", marks=pytest.mark.nightly)])
def test_the_statement_prints_on_one_page_with_every_claim(request, fixture):
    tool = request.getfixturevalue(fixture)
    claims = ("--profile", "inference", "--claim", "all")
    tool("qualify", "--kernel", UNRULY, "--opt=do=narrow", *claims, "--out", "out", status=1)
    pdf = tool.folder / "statement.pdf"
    chromium(tool, f"--print-to-pdf={pdf}", (tool.folder / "out/statement.html").as_uri())
    assert re.findall(rb"/Count (\d+)", pdf.read_bytes())[0] == b"1"
