"""The bodies of the calls that take measurements. The equations are in `rbfpso.model.observer`."""

from collections.abc import Mapping
from contextlib import ExitStack

from rbfpso.exporters.routine import Array, Bits, Builder, Cell, Constants, Op, Routine, Variable
from rbfpso.exporters.step.layout import Layout, S, Y, any_of, assign, count_up
from rbfpso.model.observer import MOST_COUNTED, Gains, believable

_COUNT = Variable("count", "short")  # the least of the measured targets', or −1 to start a run


def observe(plant: Layout) -> Routine:
    if not plant.observer:
        return _substitute(plant)
    builder = Builder(plant.program)
    if plant.corrects:
        assign(builder, _COUNT, MOST_COUNTED)
    for target in plant.targets:
        with builder.when(Op("is_finite", plant.given(target))):
            own = plant.count(target)
            if plant.corrects:
                assign(builder, _COUNT, Op("select", Op("<", own, _COUNT), own, _COUNT))
            count_up(builder, own)
            assign(builder, plant.age(target), 0)
    if plant.corrects:
        builder.do("correct", S, Y, _COUNT)
    return builder.body


def _substitute(plant: Layout) -> Routine:
    """Without an observer, a measurement takes the place of the last prediction."""
    builder = Builder(plant.program)
    for target in plant.targets:
        if ring := plant.rings.get(target):
            with builder.when(Op("is_finite", plant.given(target))):
                assign(builder, ring.value(1), plant.given(target))
                if ring.history.compensated:
                    assign(builder, ring.residual_at(ring.place(1)), plant.no_residual)
    return builder.body


def correct(plant: Layout) -> Routine:
    """Adds the gain for this `count` of measurements, times the residuals, to the slots."""
    observer, builder = plant.observer, Builder(plant.program)
    assert observer is not None
    builder.body.append(Array("change", "float", observer.slots, zeroed=True))
    is_measured, residuals = {}, {}
    for target, output in zip(plant.targets, plant.model.outputs, strict=True):
        is_measured[output.name] = Op("is_finite", plant.given(target))
        believed = Op("clamped", plant.given(target), *believable(output))
        difference = plant.subtract(believed, plant.predicted(target))
        residual = Op("select", is_measured[output.name], difference, 0.0)
        residuals[output.name] = builder.set(f"{plant.member(target)}_residual", "float", residual)

    builder.body.append("The first table that has every measured output gives the gains.")
    with ExitStack() as later_tables:
        for number, table in enumerate(observer.tables, 1):
            others = [test for name, test in is_measured.items() if name not in table.measured]
            if not others:
                _add_table(plant, builder, table, number, residuals)
                break
            with builder.when(Op("!", any_of(others))):
                _add_table(plant, builder, table, number, residuals)
            later_tables.enter_context(builder.otherwise())

    builder.body.append("The slots, in the order of the gains' columns.")
    for k, (name, lag) in enumerate(observer.corrected):
        slot = plant.rings[plant.names.index(name)].value(lag)
        assign(builder, slot, plant.add(slot, Variable("change", "float", k)))
    for k, (column, offset) in enumerate(plant.offsets.items(), len(observer.corrected)):
        moved = plant.add(plant.offset(column), Variable("change", "float", k))
        assign(builder, plant.offset(column), Op("clamped", moved, -offset.limit, offset.limit))
    return builder.body


def _add_table(
    plant: Layout, builder: Builder, table: Gains, number: int, residuals: Mapping[str, Variable]
) -> None:
    """Finds the table's stage, and adds its gain times the residuals to `change`."""
    assert plant.observer is not None
    slots = plant.observer.slots
    members = [plant.member(plant.names.index(name)) for name in table.measured]
    stages = {f"from measurement {stage.after + 1}": stage.gain for stage in table.stages}
    after = [stage.after for stage in table.stages]
    if plant.starts:
        start = table.start if any(table.start) else ((0.0,) * slots,) * len(members)
        stages, after = {"at the start": start, **stages}, [-1, *after]
    gains = Constants(
        f"gains{number}",
        "float",
        [[float(gain) for gain in row] for rows in stages.values() for row in rows],
        comment=f"What a residual adds to each slot, if these are measured: {', '.join(members)}",
        labels=[f"{member}, {when}" for when in stages for member in members],
    )
    stage = builder.set("stage", "short", len(after) - 1)
    if len(after) > 1:
        counts = Constants(f"after{number}", "int16", after)
        with builder.when(Op("<", _COUNT, after[-1])), builder.loop(len(after) - 1, "k") as k:
            assign(builder, stage, Op("select", Op("<", _COUNT, Cell(counts, k)), stage, k))
    with builder.loop(slots, "k") as k:
        change = Variable("change", "float", k)
        for row, name in enumerate(table.measured):
            gain = Cell(gains, stage * len(members) + row, k)
            assign(builder, change, plant.add(plant.multiply(gain, residuals[name]), change))


def residuals(plant: Layout) -> Routine:
    """From the measurements `y` to `z`, in deviations."""
    assert plant.observer is not None
    builder = Builder(plant.program)
    for target, deviations in zip(plant.targets, plant.observer.deviations, strict=True):
        age, z = plant.age(target), Variable("z", "float", plant.index(target))
        scales = Constants(
            f"{plant.member(target)}_scales",
            "float",
            [1 / deviation for deviation in deviations.by_age],
            comment="1 / deviation, from 1, 2, 4 ... samples after the last measurement.",
        )
        with builder.when(Op("is_finite", plant.given(target))):
            scale = builder.set("scale", "float", 1 / deviations.by_age[0])
            with builder.loop(len(deviations.by_age), "k") as k:
                is_younger = Op("==", age.cast("unsigned") >> k.cast("unsigned"), Bits(0))
                assign(builder, scale, Op("select", is_younger, scale, Cell(scales, k)))
            are_fresh = [
                Op("<=", plant.age(other), 1) for other in plant.targets if other != target
            ]
            if are_fresh:
                with builder.when(Op("&&", Op(">", age, 1), any_of(are_fresh))):
                    assign(builder, scale, 1 / deviations.aided)
            residual = plant.subtract(plant.given(target), plant.predicted(target))
            assign(builder, z, plant.multiply(scale, residual))
        with builder.otherwise():
            assign(builder, z, Op("from_bits", Op("NAN_BITS")))
    return builder.body
