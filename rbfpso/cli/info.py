"""rbfpso info."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING

from rbfpso.cli import common
from rbfpso.errors import RbfpsoError

if TYPE_CHECKING:
    from rbfpso.exporters.cost import Cost
    from rbfpso.model import Model


@common.subcommand("info model.json")
@common.model_argument
@common.json_option
def command(model_path: Path, as_json: bool) -> None:
    """Show a model's size, errors, columns and cost on each chip."""
    from rbfpso.cli.summary import echo_summary, summary_json
    from rbfpso.exporters.cost import FLOAT_CHIP, SLOW_CHIP, slow_multiplier_cycles
    from rbfpso.model import load

    model = load(model_path)
    costs, why_not = _costs(model)
    if why_not:
        common.notice(f"some chips have no estimate of cost: {why_not}")
    call = "_step" if model.dynamics else "_predict"
    calls = {chip: call if chip == FLOAT_CHIP else f"{call}_q" for chip in costs}
    if as_json:
        listed = {chip: {"call": calls[chip]} | asdict(cost) for chip, cost in costs.items()}
        if SLOW_CHIP in costs:
            listed[SLOW_CHIP]["slow_multiplier_cycles"] = slow_multiplier_cycles(model)
        budget = model.budget and asdict(model.budget)
        common.echo_json(summary_json(model) | {"costs": listed, "budget": budget})
        return
    echo_summary(model)
    if costs:
        common.echo()
        rows = [
            [chip, calls[chip], "" if chip == "avr" else cost.instructions,
             "" if chip == "rv32" else cost.cycles, cost.flash]
            for chip, cost in costs.items()
        ]  # fmt: skip
        common.echo_table(["Estimated cost", "call", "instructions", "cycles", "flash, B"], rows)
    if SLOW_CHIP in costs:
        slow = slow_multiplier_cycles(model)
        common.echo(f"A {SLOW_CHIP} made with the 32-cycle multiplier takes {slow:,} cycles.")


def _costs(model: "Model") -> tuple[dict[str, "Cost"], str]:
    """By chip, and why any are missing. The float code may be fine where the integers are not."""
    from rbfpso.exporters.cost import FLOAT_CHIP, estimates, parts

    try:
        return estimates(model), ""
    except RbfpsoError as error:
        why_not = str(error)
    try:
        return {FLOAT_CHIP: parts(model, floats=True).likely(FLOAT_CHIP)}, why_not
    except RbfpsoError:
        return {}, why_not
