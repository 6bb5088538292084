"""The C as a Zephyr module, an ESP-IDF component or an Arduino library. They can share a folder.

Each call gives the text of every file by its path, and takes the options of `to_c`.
"""

import math
from pathlib import Path
from typing import Any

from rbfpso.exporters.c.header import to_c, to_source
from rbfpso.exporters.c.names import index_macros, prefix
from rbfpso.exporters.c.text import render
from rbfpso.model import Model, Output, State


def to_arduino(model: Model, name: str = "model", **options: Any) -> dict[Path, str]:
    """A library that the Arduino tools and PlatformIO both accept.

    PlatformIO would look in include/ first, where a module in the same folder has a header that
    only declares the calls. So library.json names src/ instead.
    """
    sketch = render(
        "sketch.ino.j2",
        prefix(name),
        model=model,
        macros=index_macros(model),
        resting=State(model).resting if model.dynamics else (),
        shown=[_shown(column) for column in model.outputs],
    )
    return {
        Path("library.properties"): render("library.properties.j2", prefix(name), model=model),
        Path("library.json"): render("library.json.j2", prefix(name)),
        Path("src", f"{prefix(name)}.h"): to_c(model, name, **options),
        Path("examples", "Predict", "Predict.ino"): sketch,
    }


def to_zephyr(model: Model, name: str = "model", **options: Any) -> dict[Path, str]:
    """A module that is on as soon as a build lists it."""
    files = ("module.yml", "CMakeLists.txt", "Kconfig")
    return _module(model, name, options, {Path("zephyr", file): f"zephyr/{file}" for file in files})


def to_esp_idf(model: Model, name: str = "model", **options: Any) -> dict[Path, str]:
    """A component, for a project's components folder."""
    files = ("CMakeLists.txt", "idf_component.yml")
    return _module(model, name, options, {Path(file): f"esp_idf/{file}" for file in files})


def _module(
    model: Model, name: str, options: dict[str, Any], templates: dict[Path, str]
) -> dict[Path, str]:
    (header, declarations), (source, definitions) = to_source(model, name, **options).items()
    files = {path: render(f"{each}.j2", prefix(name)) for path, each in templates.items()}
    return files | {"include" / header: declarations, source: definitions}


def _shown(column: Output) -> tuple[int, int]:
    """The power of ten that an output is printed in, and its decimals: five digits of its range.

    Serial.print has no exponent, and gives up past 4e9.
    """
    transform = column.transform
    finest = column.span if transform.linear else float(transform.inverse_slope(column.range[0]))
    largest = max(map(abs, column.range))
    exponent = 0 if 1e-6 < largest < 1e9 else math.floor(math.log10(largest))
    return exponent, min(max(4 - math.floor(math.log10(finest)) + exponent, 0), 20)
