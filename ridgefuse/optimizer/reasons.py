"""Each layer's choice, and why, in words."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from ridgefuse.optimizer.dropping import PricedModel
from ridgefuse.optimizer.goal import Goal
from ridgefuse.optimizer.layers import OnnxLayer
from ridgefuse.optimizer.result import LayerChoice, LayerOption
from ridgefuse.optimizer.survey import LayerSurvey, Option
from ridgefuse.optimizer.variants import Choices

UNCHANGED = "unchanged"


def layer_choices(
    stage: PricedModel,
    survey: LayerSurvey,
    choices: Choices,
    goal: Goal,
    original_ms: Mapping[str, float],
    predicted_ms: Mapping[str, float],
) -> Iterator[LayerChoice]:
    for layer in stage.layers:
        options, dropped = survey.options[layer], stage.dropped.get(layer.name, "")
        chosen = options[choices[layer]] if layer in choices else None
        reasons = ["those weights are zero or nearly so"] * bool(dropped)
        yield LayerChoice(
            name=layer.name,
            op=layer.node.op_type,
            choice=", ".join(filter(None, (dropped, str(chosen.form) if chosen else ""))) or UNCHANGED,
            why="; ".join([*reasons, *_why(layer, chosen, survey, goal, stage.price.layers_ms[layer.name])]),
            original_ms=original_ms.get(layer.name, 0.0),
            predicted_ms=predicted_ms[layer.name],
            error=(chosen.error or 0.0) if chosen else 0.0,
            alternatives=tuple(LayerOption(str(o.form), o.saved_ms, o.error) for o in options.values()),
        )


def _why(
    layer: OnnxLayer, chosen: Option | None, survey: LayerSurvey, goal: Goal, whole_ms: float
) -> Iterator[str]:
    def saving(option: Option) -> str:
        error = "" if option.error is None else f" for an error of {option.error:.2g}"
        return f"{option.saved_ms / (whole_ms or 1):.0%} of its time{error}"

    options = survey.options[layer].values()
    if chosen:
        yield (
            f"it saves {saving(chosen)}"
            if survey.pays(layer, chosen)
            else "it spares its neighbours a conversion"
        )
    least_ms = chosen.saved_ms if chosen else 0.0
    quicker = [o for o in options if survey.pays(layer, o) and o.saved_ms > least_ms and o.error is not None]
    if rival := min(quicker, key=lambda option: option.error or 0, default=None):
        elsewhere = "that error buys more elsewhere" if goal.max_ms is None else "the time is met with less"
        verdict = "that is too much" if (rival.error or 0) > goal.most_l2 else elsewhere
        yield f"{rival.form} would save {saving(rival)}, but {verdict}"
    elif options:
        yield "nothing tried is quicker"
    if not chosen and not rival:
        yield from (
            dict.fromkeys(survey.obstacles[layer].values())
            if not options
            else (f"{kind} is ruled out, as {why}" for kind, why in list(survey.obstacles[layer].items())[:1])
        )
