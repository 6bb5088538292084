"""The program that `fmu.py` runs: it opens model.fmu in FMPy, for one job.

Its argument names the job. The job's parameters are in request.json, and its result goes to
answer.json. All three files are in the working folder.
"""

import json
import sys
from pathlib import Path

_FILE = "model.fmu"


def inspect() -> dict[str, object]:
    from fmpy import read_model_description
    from fmpy.validation import validate_fmu

    problems = [" ".join(problem.split()) for problem in validate_fmu(_FILE)]
    return {"problems": problems, "guid": read_model_description(_FILE, validate=False).guid}


def run(
    inputs: list[str],
    outputs: list[str],
    status: str,
    rows: list[list[float]],
    step: float,
    read_after_step: bool,
) -> dict[str, object]:
    """Set each row's inputs, and take a step. The outputs are read before the step, or after it."""
    from fmpy import extract, instantiate_fmu, read_model_description

    description = read_model_description(_FILE)
    references = {each.name: each.valueReference for each in description.modelVariables}
    given, wanted = ([references[name] for name in names] for names in (inputs, outputs))
    unit = instantiate_fmu(extract(_FILE, Path("unpacked").absolute()), description)
    unit.setupExperiment(startTime=0.0)
    unit.enterInitializationMode()
    unit.setReal(given, rows[0])
    unit.exitInitializationMode()
    answers, statuses = [], []
    for sample, row in enumerate(rows):
        unit.setReal(given, row)
        if read_after_step:
            unit.doStep(sample * step, step)
        answers.append(unit.getReal(wanted))
        statuses += unit.getInteger([references[status]])
        if not read_after_step:
            unit.doStep(sample * step, step)
    unit.terminate()
    unit.freeInstance()
    return {"y": answers, "status": statuses}


if __name__ == "__main__":
    request = json.loads(Path("request.json").read_text())
    try:
        answer = inspect() if sys.argv[1] == "inspect" else run(**request)
    except Exception as error:  # FMPy's errors share no closer base class
        sys.exit(f"error in FMPy: {' '.join(str(error).split())}")
    Path("answer.json").write_text(json.dumps(answer))
