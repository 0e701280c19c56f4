from ridgefuse.importer import limits
from tests.conformance.table import PAGE, page


def test_the_operator_table_is_current():
    assert PAGE.read_text("utf-8") == page(), "run: python -m tests.conformance.table"


def test_the_page_gives_the_limits():
    text = PAGE.read_text("utf-8")
    gibibytes = limits.MAX_TENSOR_BYTES >> 30
    counts = f"{limits.MAX_NODES:,}", f"{limits.MAX_ELEMENTS:,}"
    for figure in (*counts, limits.MAX_RANK, f"{gibibytes} GiB", limits.MAX_NESTING):
        assert f"| {figure} |" in text
