import re
from urllib.parse import unquote

import pytest

from tests.docs.pages import PAGES, ROOT, prose


def anchors(page):
    """As GitHub makes them from headings."""
    headings = re.findall(r"^#+ (.+)$", prose(page.read_text(encoding="utf-8")), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.strip().lower()).replace(" ", "-") for heading in headings}


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page.read_text(encoding="utf-8")))
    for link in re.findall(r'(?:\]\(|src=")([^)"\s]+)', text):
        if not re.match(r"\w+:", link):
            name, _, anchor = unquote(link).partition("#")
            file = page.parent / name if name else page
            if not file.exists() or (anchor and anchor not in anchors(file)):
                yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    assert list(broken_links(page)) == []


def test_the_readme_leads_to_every_page():
    text = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"({page.relative_to(ROOT).as_posix()}" not in text] == []


def test_broken_links_are_found(tmp_path):
    page = tmp_path / "a.md"
    page.write_text("# A `b`: c\n[1](#a-b-c) [2](a.md#d) [3](b.md) `x[4](y)`\n```sh\n# d\n```\n")
    assert list(broken_links(page)) == ["a.md#d", "b.md"]
