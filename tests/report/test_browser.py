import html
import json
import os
import re
import shutil
import subprocess

import pytest

from ridgefuse.report.export.files import write_html
from ridgefuse.report.model import Report
from tests.report.samples import AWKWARD_NAMES, awkward, blocks, measurement

pytestmark = pytest.mark.browser

FLAGS = [
    *("--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"),
    *("--disable-background-networking", "--disable-component-update", "--window-size=1200,900"),
]
DRIVER = """<script>
const one = (selector) => document.querySelector(selector);
const kernels = () => [...one("#kernel-table").tBodies].filter((body) => !body.hidden).map((body) => body.id);
function type(selector, text) {
  one(selector).value = text;
  one(selector).dispatchEvent(new Event("input"));
}
const seen = {};
try { STEPS } catch (error) { seen.error = String(error); }
document.documentElement.dataset.seen = JSON.stringify(seen);
</script>"""


def browse(report, steps, folder):
    """What `steps`, run in the page after its own script, leave in `seen`."""
    chromium = shutil.which("chromium")
    assert chromium, "chromium is not on PATH"
    page = folder / "page.html"
    write_html(report, page)
    with page.open("a", encoding="utf-8") as file:
        file.write(DRIVER.replace("STEPS", steps))
    # Chromium does not start as root with its sandbox on.
    as_root = ["--no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [
        chromium,
        *FLAGS,
        *as_root,
        f"--user-data-dir={folder / 'profile'}",
        "--dump-dom",
        page.as_uri(),
    ]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search(r'data-seen="([^"]*)"', dom)[1]))


def test_a_page_of_two_thousand_nodes_sorts_searches_and_opens(tmp_path):
    predicted = blocks(500)
    report = Report(predicted, measurement(predicted), glsl=("// narrow", "// wide\nvoid main() {}"))
    steps = """
    one("#kernel-table th.n button").click();
    seen.slowest = kernels()[0];
    type("[data-filters=kernel-table]", "block/499/wide");
    seen.found = kernels();
    one("#kernel-999 .opens").click();
    seen.glsl = one("#kernel-999 pre").textContent;
    seen.headings = [...document.querySelectorAll("#kernel-999 h3")].map((h) => h.textContent);
    one("#station-4 a").click();
    seen.linked = !one("#kernel-4").hidden && one("#kernel-4 .detail") !== null;
    type("[data-finds]", "block/250/narrow");
    seen.marked = [one(".found").id, one("#graph-rows").scrollTop > 0];
    const background = () => getComputedStyle(document.body).backgroundColor;
    const before = background();
    one("#theme").click();
    seen.themed = background() !== before;
    seen.fits = document.documentElement.scrollWidth <= innerWidth;
    """
    assert browse(report, steps, tmp_path) == {
        "slowest": "kernel-1",
        "found": ["kernel-999"],
        "glsl": "// wide\nvoid main() {}\n",
        "headings": ["Cost terms", "Figures", "ONNX nodes", "Fusion decisions", "GLSL"],
        "linked": True,
        "marked": ["station-500", True],
        "themed": True,
        "fits": True,
    }


def test_names_stay_text_in_the_browser(tmp_path):
    steps = """
    one(".opens").click();
    seen.loose = one("#loose");
    seen.scripts = document.scripts.length;
    seen.nodes = one(".detail div.names").textContent;
    """
    seen = browse(awkward(" ".join(AWKWARD_NAMES)), steps, tmp_path)
    assert (seen["loose"], seen["scripts"]) == (None, 2)
    assert seen["nodes"].startswith(r"</script><b id=loose> [/red] */ =1+1 a\x1b[31mb two\nlines")
