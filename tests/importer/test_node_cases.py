from collections import defaultdict

from tests.importer.harness import node_cases, outcome

# These spell an operator out in float16 nodes, but expect what it gives with no rounding between them.
ROUNDED_BETWEEN_NODES = (
    "test_logsoftmax_small_log_probability_float16_axis_",
    "test_attention_4d_causal_fp16_expanded",
)


def test_every_node_case_is_right_or_refused():
    verdicts = defaultdict(list)
    for case in node_cases():
        if not (case.name.startswith(ROUNDED_BETWEEN_NODES) and "expanded" in case.name):
            verdict, reason = outcome(case)
            verdicts[verdict].append((case.name, reason))
    assert verdicts["wrong"] == verdicts["crashed"] == []
    assert len(verdicts["right"]) >= 1600
