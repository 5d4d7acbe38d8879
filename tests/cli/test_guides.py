"""The guides whose commands need no framework."""

import re
import shutil

import pytest
from actions import steps_of, use_action
from conftest import ROOT
from guides import follow, shell

pytestmark = pytest.mark.sweep

EXAMPLE = (ROOT / "kernels/example/example.c").read_text()

PRESCALED = """
static float scaled_dot(const ac_problem *p, row r, int64_t j) {
    float sum = 0, room[1];
    ac_tensor one = *p->q;
    one.data = room;
    for (int64_t e = 0; e < p->d; e++) {
        ac_store(&one, 0, 0, 0, 0, (float)p->scale * ac_load(p->q, r.b, r.h, r.i, e));
        sum += ac_load(&one, 0, 0, 0, 0) * ac_load(p->k, r.b, r.kv, j, e);
    }
    return sum;
}

static void add_row("""

# Each commit's subject, and its replacements in kernel.c.
HISTORY = [
    ("Add the kernel", []),
    ("Name it", [('"example"', '"mine"')]),
    ("Divide by the total", [("total > 0 ? 1 / total : 0", "total > 0 ? 1.0f / total : 0")]),
    ("Use exp2", [("expf(score[j] - top)", "exp2f((score[j] - top) * 1.44269504f)")]),
    ("Count the version", [('.version = "1"', '.version = "2"')]),
    ("Rename the total", [("total = 0;", "denominator = 0;")]),
    ("Finish renaming it", [("total", "denominator")]),
    ("Name the device", [('"CPU"', '"host"')]),
    (
        "Scale Q before the product",
        [
            ("\nstatic void add_row(", PRESCALED),
            ("(float)p->scale * dot(p->q, p->k, r, j)", "scaled_dot(p, r, j)"),
            ("scale * dot(p->q, p->k, r, j)", "scaled_dot(p, r, j)"),
            ("= AC_CLASS_EXACT", "= AC_CLASS_PRESCALED"),
        ],
    ),
    ("Use log2", [("logf(denominator)", "log2f(denominator) * 0.693147181f")]),
    ("Tidy a comment", [("a plugin to copy", "a plugin")]),
    ("Release it", [('.version = "2"', '.version = "3"')]),
]


def git(tool, command):
    identity = {
        f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
    }
    done = shell(tool, f"cd mine && {command}", **identity)
    assert done.returncode == 0, done.stdout
    return done.stdout


def make_history(tool):
    shutil.copytree(ROOT / "include", tool.folder / "mine/include")
    git(tool, "git init -q -b main")
    source = EXAMPLE
    for subject, replacements in HISTORY:
        for old, new in replacements:
            assert old in source
            source = source.replace(old, new)
        (tool.folder / "mine/kernel.c").write_text(source)
        git(tool, f"git add . && git commit -qm '{subject}'")
    git(tool, f"git tag v1 main~{len(HISTORY) - 1}")


@pytest.mark.parametrize(
    "page",
    [
        "debugging",
        "ci",
        "budget",
        pytest.param("qualification", marks=pytest.mark.nightly),
        pytest.param("auto", marks=pytest.mark.nightly),
    ],
)
def test_a_guide(tool, page):
    follow(tool, f"docs/{page}.md")


@pytest.mark.nightly
def test_git_bisect_finds_lost_precision_and_changed_bits(tool):
    make_history(tool)
    search = follow(tool, "docs/bisecting.md")[-1]
    assert re.search(r"is the first bad commit\n(.*\n){4}    Scale Q before the product", search)
    assert re.search(r"# skip: .* Rename the total", git(tool, "git bisect log"))

    again = "git bisect reset && git bisect start main v1"
    search = git(tool, f"{again} && git bisect run sh ../judge.sh --baseline ../good --bits")
    assert re.search(r"is the first bad commit\n(.*\n){4}    Use exp2", search)


def test_the_workflow_for_a_plugin(tool):
    # The plain loop is slow on the larger cases, and another test runs it on them.
    work = "p->b * p->hq * p->sq * p->skv * p->d"
    small = f'if ({work} > 1000000) return "too large";\n    plan->workspace_bytes ='
    (tool.folder / "kernel.c").write_text(EXAMPLE.replace("plan->workspace_bytes =", small))
    _, install, compile_it, judge = steps_of((ROOT / "docs/workflow.yml").read_text())
    assert "with" not in install and use_action(tool, {}).status == 0
    assert shell(tool, compile_it["run"]).returncode == 0
    job = use_action(tool, judge["with"])
    assert job.status == 0 and job.summary.startswith("### attncheck: passed"), job.log
