"""What docs/development.md says of the tree, and the manual's links."""

import re

from conftest import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def sources(folder):
    return [path for end in ("c", "h", "def") for path in (ROOT / folder).glob(f"*.{end}")]


def includes(path):
    """The folders of the project that a file includes from."""
    return set(re.findall(r'#include "([\w/]+)/', path.read_text())) - {"attncheck"}


def test_includes_point_one_way():
    order = re.findall(r"^\| `([\w/]+)/` \|", (ROOT / "docs/development.md").read_text(), re.M)
    tops = {folder.partition("/")[0] for folder in order}
    found = {path.parent for top in tops for path in (ROOT / top).rglob("*.[ch]")}
    assert found == {ROOT / folder for folder in order} and "harness/cli" in order
    for level, folder in enumerate(order):
        for path in sources(folder):
            assert includes(path) <= set(order[: level + 1]), path
    for path in (ROOT / "kernels").rglob("*.[ch]"):
        assert not {folder.partition("/")[0] for folder in includes(path)} & tops, path


def test_few_files_lie_loose_in_harness():
    assert len([path for path in (ROOT / "harness").iterdir() if path.is_file()]) <= 6


def test_the_worker_and_the_judge_share_only_the_wire():
    for path in (ROOT / "harness").rglob("*.[ch]"):
        headers = set(re.findall(r'#include "harness/worker/(.*)"', path.read_text()))
        assert path.parent.name == "worker" or headers <= {"wire.h"}, path


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        prose = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.M | re.S)
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", prose):
            target = page.parent / (file or page.name)
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                file,
                anchor,
            )
