"""The README and the pages under docs/, as prose and fenced blocks."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^(<!-- not run: [^\n]+ -->\n+)?```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(text):
    """Each block's language and code, and whether it is marked as not to be run."""
    return [(language, code, bool(mark)) for mark, language, code in _BLOCK.findall(text)]


def prose(text):
    return _BLOCK.sub("", text)
