"""The parts of a plant's calls, by the names that they have in exporters/costs.csv."""

from collections import Counter

from rbfpso.exporters.program import Program
from rbfpso.model import Model


def priced_parts(model: Model, program: Program) -> tuple[Counter[str], Counter[str]]:
    """For the cost model: what a step runs beside the network; and what all three calls hold."""
    if not model.dynamics:
        return Counter(), Counter()
    observer, rings = model.dynamics.observer, program.histories
    run = Counter(step=1, ring=len(rings), lag=len(program.readings))
    for ring in rings:
        words = 2 if ring.compensated else 1
        run["compensated lag"] += len(ring.delays) * ring.compensated
        if ring.turns:
            run["turning ring"] += 1
            run["turning lag"] += len(ring.delays)
        else:
            run["moved word"] += (ring.depth - 1) * words
    if not observer:
        return run, run
    run["observed target"], run["offset"] = len(model.outputs), len(observer.offsets)
    run["fading offset"] = sum(offset.persistence != 1 for offset in observer.offsets)
    starts = any(any(table.start) for table in observer.tables)
    rows = sum(len(table.measured) * (len(table.stages) + starts) for table in observer.tables)
    held = {
        "observer": 1,
        "slot": observer.slots,
        "start": starts,
        "started lag": starts * len(program.readings),
        "table of gains": sum(len(table.measured) for table in observer.tables),
        "rest slope": sum(slope != 0 for row in observer.rest for slope in row[1:]),
        "table byte": rows * (4 * observer.slots + 2),
    }
    return run, run + Counter(held)
