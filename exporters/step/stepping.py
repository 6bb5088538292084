"""The bodies of `init`, which starts a run, and of `step`, which predicts a sample."""

from rbfpso.exporters.routine import Array, Builder, Expression, Op, Operand, Routine, Variable
from rbfpso.exporters.step.layout import Layout, S, X, Y, any_of, assign, count_up
from rbfpso.model.observer import MOST_COUNTED, START_ROUNDS

_LARGEST = 3.0e38  # stands for an open bound


def init(plant: Layout) -> Routine:
    """Every ring is filled with its column's first value."""
    builder = Builder(plant.program)
    for column, ring in plant.rings.items():
        is_hidden = column >= plant.targets.stop
        first = _resting_state(plant, builder, column) if is_hidden else _first(plant, column)
        first = builder.set(f"{ring.member}_first", "float", first)
        if ring.history.turns:
            assign(builder, ring.newest, 0)
        with builder.loop(ring.history.depth, "k") as k:
            assign(builder, ring.value_at(k), first)
            if ring.history.compensated:
                assign(builder, ring.residual_at(k), plant.no_residual)
    if plant.observer:
        _start_observer(plant, builder)
    elif not plant.rings:
        builder.set("s->unused", "short", 0)
    return builder.body


def _first(plant: Layout, column: int) -> Operand:
    given = plant.given(column)
    return Op("select", Op("is_finite", given), given, float(plant.state.resting[column]))


def _resting_state(plant: Layout, builder: Builder, column: int) -> Operand:
    """A hidden state's steady value at the first drivers, as `Observer.rest` gives it."""
    hidden = column - plant.targets.stop
    state = plant.model.states[hidden]
    if not plant.observer:
        return state.offset
    constant, *slopes = plant.observer.rest[hidden]
    level: Operand = constant
    for driver, slope in enumerate(slopes):
        if slope:
            distance = plant.add(_first(plant, driver), -float(plant.state.resting[driver]))
            level = plant.add(plant.multiply(slope, distance), level)
            level = builder.set(f"{plant.member(column)}_rest", "float", level)
    return Op("clamped", level, *map(float, state.range))


def _start_observer(plant: Layout, builder: Builder) -> None:
    for column in plant.offsets:
        assign(builder, plant.offset(column), 0.0)
    if plant.starts:
        builder.body.append("Move the state until it predicts the first measurements.")
        with builder.loop(START_ROUNDS, "pass"):
            builder.body.append(Array("x", "float", Op("N_INPUTS"), zeroed=True))
            for ring in plant.rings.values():
                for slot, delay in ring.history.delays.items():
                    builder.set("x", "float", ring.value(delay), slot)
            builder.do("void", Op("predict", X, Variable("s->predicted", "floats")))
            builder.do("correct", S, Y, -1)
    for target in plant.targets:
        is_measured = Op("is_finite", plant.given(target))
        assign(builder, plant.predicted(target), _first(plant, target))
        assign(builder, plant.count(target), 0)
        assign(builder, plant.age(target), Op("select", is_measured, 0, MOST_COUNTED))


def step(plant: Layout) -> Routine:
    """It sets `status`."""
    builder = Builder(plant.program)
    results = Variable("results", "floats") if plant.model.states else Y
    _declare_arrays(plant, builder)
    _fade_offsets(plant, builder)
    present, are_good = _read_drivers(plant, builder)
    _run_network(plant, builder, present, results)
    _turn_rings(plant, builder, present, results)
    _write_predictions(plant, builder, results)
    if are_good:
        with builder.when(any_of([Op("!", each) for each in are_good])):
            builder.set("status", "short", Op("INVALID"))
            builder.do("fill_nan", Y, Op("N_OUTPUTS"))
    return builder.body


def _declare_arrays(plant: Layout, builder: Builder) -> None:
    results = Op("N_RESULTS" if plant.model.states else "N_OUTPUTS")
    builder.body.append(Array("x", "float", Op("N_INPUTS"), zeroed=not plant.rings))
    if plant.model.states:
        builder.body.append(Array("results", "float", results))
    if plant.program.compensated:
        builder.body.append(Array("x_residual", plant.residual_kind, Op("N_INPUTS")))
        builder.body.append(Array("y_residual", plant.residual_kind, results, zeroed=True))


def _fade_offsets(plant: Layout, builder: Builder) -> None:
    """`correct` has already held each within its limit, which saves a free run the time."""
    builder.body.append("The observer's offsets fade.")
    for column, offset in plant.offsets.items():
        if offset.persistence != 1:
            faded = plant.multiply(offset.persistence, plant.offset(column))
            assign(builder, plant.offset(column), faded)


def _read_drivers(plant: Layout, builder: Builder) -> tuple[dict[int, Operand], list[Expression]]:
    """Each one's value for this step, by column; and whether each was finite."""
    builder.body.append("An input that is not finite keeps its last value.")
    present: dict[int, Operand] = {}
    are_good: list[Expression] = []
    for column, ring in plant.rings.items():
        if column < plant.drivers:
            given: Operand = plant.given(column)
            are_good.append(builder.set(f"{ring.member}_good", "bool", Op("is_finite", given)))
            if column in plant.offsets:
                given = plant.add(given, plant.offset(column))
            value = Op("select", are_good[-1], given, ring.value(1))
            present[column] = builder.set(f"{ring.member}_now", "float", value)
    return present, are_good


def _run_network(
    plant: Layout, builder: Builder, present: dict[int, Operand], results: Variable
) -> None:
    builder.body.append("The network's inputs, from the rings.")
    for column, ring in plant.rings.items():
        for slot, delay in ring.history.delays.items():
            builder.set("x", "float", ring.value(delay) if delay else present[column], slot)
            if ring.history.compensated:
                residual = ring.residual_at(ring.place(delay))
                builder.set("x_residual", plant.residual_kind, residual, slot)
    call = Op("transition" if plant.model.states else "predict", X, results)
    if plant.program.compensated:
        residuals = Variable("x_residual", "floats"), Variable("y_residual", "floats")
        call = Op("predict_finely", X, results, *residuals)
    builder.set("status", "short", call)


def _turn_rings(
    plant: Layout, builder: Builder, present: dict[int, Operand], results: Variable
) -> None:
    builder.body.append("Each ring drops its oldest sample, and takes this one.")
    for column, ring in plant.rings.items():
        if ring.history.turns:
            assign(builder, ring.newest, ring.place(ring.history.depth))
        else:
            for place in reversed(range(1, ring.history.depth)):
                assign(builder, ring.value_at(place), ring.value_at(place - 1))
                if ring.history.compensated:
                    assign(builder, ring.residual_at(place), ring.residual_at(place - 1))
        result = Variable(results.name, "float", plant.index(column))
        assign(builder, ring.value(1), present.get(column, result))
        if ring.history.compensated:
            lost = Variable("y_residual", plant.residual_kind, plant.index(column))
            assign(builder, ring.residual_at(ring.place(1)), lost)


def _write_predictions(plant: Layout, builder: Builder, results: Variable) -> None:
    builder.body.append("The predictions.")
    for target, output in zip(plant.targets, plant.model.outputs, strict=True):
        value: Operand = Variable(results.name, "float", plant.index(target))
        if target in plant.offsets:
            value = plant.add(value, plant.offset(target))
            if output.bounds != (None, None):
                low, high = output.bounds
                ends = -_LARGEST if low is None else low, _LARGEST if high is None else high
                value = Op("clamped", value, *map(float, ends))
        if results != Y or target in plant.offsets:
            assign(builder, plant.given(target), value)
        if plant.observer:
            assign(builder, plant.predicted(target), plant.given(target))
            count_up(builder, plant.age(target))
