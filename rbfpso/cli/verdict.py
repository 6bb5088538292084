"""The first lines of a summary: whether the goal was met, and the error to expect."""

from typing import Any

from rbfpso.cli import plant_summary
from rbfpso.model import Model
from rbfpso.model.limit import Limit


def verdicts(model: Model) -> list[str]:
    """One sentence a line, with the one that matters most first."""
    lines = [missed_goal(model)] if model.report.goal_met is False else []
    if model.dynamics and (warnings := plant_summary.verdicts(model)):
        return lines + warnings
    if model.population:
        return lines + _of_units(model)
    if not (model.network.used_inputs.any() or model.dynamics):
        lines.append("The model is only the mean, and reads none of the inputs.")
    expected = model.report.errors.get("validation", ())
    return lines + [_expected_error(model, k) for k in range(len(expected))]


def missed_goal(model: Model) -> str:
    """Each --goal and --max-error that was missed, beside what was reached."""
    settings: dict[str, Any] = model.report.settings
    errors, misses = model.report.errors, []

    def limit_of(option: str, target: str) -> Limit | None:
        size = settings.get(option, {}).get(target)
        return size and Limit(size, target in settings.get(f"{option}_is_a_share_for", ()))

    for k, column in enumerate(model.outputs):
        if goal := limit_of("goal", column.name):
            rmse = errors["relative" if goal.relative else "validation"][k]
            if not rmse <= goal.size:
                misses.append(
                    f"the validation RMSE of {column.name} reached {goal.format(rmse)}, "
                    f"against a goal of {goal}"
                )
        limit, worst = limit_of("max_error", column.name), column.worst_error
        if limit and worst is not None and column.max_error is None:
            miss = (
                f"the worst error of {column.name} reached {limit.format(worst)}, against {limit}"
            )
            if worst <= limit.size:
                miss += ", which leaves no room for float32"
            misses.append(miss)
    return f"Goal missed: {'; '.join(misses)}."


def _expected_error(model: Model, target: int) -> str:
    column, errors = model.outputs[target], model.report.errors
    rmse = errors["validation"][target]
    where = "on a new reading"
    if model.dynamics:
        fitted_for = model.report.settings.get("fitted_for", "one step ahead")
        where = "in a free run on new inputs" if fitted_for == "free run" else str(fitted_for)
    if "relative" in errors:
        share = f"{_percent(errors['relative'][target])} of the reading"
    else:
        share = f"{_percent(rmse / column.span)} of {'a turn' if column.period else 'its range'}"
    return f"Expect an RMSE of {rmse:.3g} in {column.name} ({share}) {where}."


def _of_units(model: Model) -> list[str]:
    """What counts is a calibrated unit, so the typical unit's own error comes last."""
    assert model.population
    errors, planned = model.report.errors, model.population.points
    lines = []
    if planned is not None:
        limits = " and ".join(str(limit) for limit in model.population.limits if limit)
        holds = "comes nearest to holding" if model.report.goal_met is False else "holds"
        lines.append(f"A plan of {planned} points {holds} each unit to {limits}.")
    if by_points := errors_by_points(model):
        points = planned if planned in by_points else max(by_points)
        figures = zip(model.output_names, by_points[points], errors["validation"], strict=True)
        lines += [
            f"Expect an RMSE of {after:.3g} in {name} on a new unit after {points} points, and "
            f"{before:.3g} before."
            for name, after, before in figures
        ]
    return lines


def errors_by_points(model: Model) -> dict[int, tuple[float, ...]]:
    """For a production run: a new unit's RMSEs, by the number of points that calibrate it."""
    return {
        int(kind.removeprefix("points_")): rmse
        for kind, rmse in model.report.errors.items()
        if kind.startswith("points_") and kind.removeprefix("points_").isdecimal()
    }


def _percent(share: float) -> str:
    return "under 0.001%" if share < 1e-5 else f"{float(f'{100 * share:.2g}'):g}%"
