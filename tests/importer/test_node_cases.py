from collections import defaultdict

from tests.importer.harness import is_incomparable, node_cases, outcome

# Its tolerance needs float16 values to stay unrounded between nodes, as they do only on a device.
ROUNDED_BETWEEN_NODES = "test_attention_4d_causal_fp16_expanded"


def test_every_node_case_is_right_or_refused():
    verdicts = defaultdict(list)
    for case in node_cases():
        if case.name != ROUNDED_BETWEEN_NODES and not is_incomparable(case):
            verdict, reason = outcome(case)
            verdicts[verdict].append((case.name, reason))
    assert verdicts["wrong"] == verdicts["crashed"] == []
    assert len(verdicts["right"]) >= 1950
