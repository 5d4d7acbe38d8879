"""What docs/development.md says of the tree, and the manual's links."""

import re

from conftest import ROOT

PAGES = [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]


def test_includes_point_one_way():
    order = re.findall(r"^\| `(\w+)/` \|", (ROOT / "docs/development.md").read_text(), re.M)
    assert len(order) == 6
    for level, folder in [*enumerate(order), (-1, "kernels")]:
        for path in (ROOT / folder).rglob("*.[ch]"):
            included = set(re.findall(r'#include "(\w+)/', path.read_text()))
            assert not included & {*order[level + 1 :], "kernels"}, path


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / (file or page.name)
            assert target.exists() and (not anchor or anchor in anchors(target)), (
                page,
                file,
                anchor,
            )
