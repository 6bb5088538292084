"""A model as a Functional Mock-up Unit, for co-simulation under FMI 2.0.

The archive holds modelDescription.xml, the model's own C header with the FMI calls around it, and a
shared library built from those for this machine.
"""

import sys

from rbfpso.exporters.archive import zipped
from rbfpso.exporters.c.header import to_c
from rbfpso.exporters.c.names import prefix
from rbfpso.exporters.c.text import render
from rbfpso.exporters.fmu_description import (
    SOURCE,
    description,
    feeds_through,
    guid,
    sample_period,
    start_values,
)
from rbfpso.exporters.verify.targets import TARGETS
from rbfpso.exporters.verify.tools import WINDOWS, run_tool, scratch_folder
from rbfpso.model import Model


def to_fmu(model: Model, name: str = "model") -> bytes:
    """The bytes of a .fmu file. It takes a C compiler to build the library in it."""
    name = prefix(name)
    source = render(
        "fmu.c.j2",
        name,
        guid=guid(model),
        inputs=len(model.given_names),
        outputs=len(model.outputs),
        starts=start_values(model),
        period=model.dynamics and sample_period(model),
        feeds_through=feeds_through(model),
    )
    sources = {f"{name}.h": to_c(model, name).encode(), SOURCE: source.encode()}
    return zipped(
        {"modelDescription.xml": description(model, name)}
        | {f"sources/{file}": text for file, text in sources.items()}
        | _library(name, sources)
    )


def _library(name: str, sources: dict[str, bytes]) -> dict[str, bytes]:
    """The shared library, under the path that the standard gives it on this system."""
    others = {"win32": ("win", "dll"), "darwin": ("darwin", "dylib")}
    system, suffix = others.get(sys.platform, ("linux", "so"))
    compiler, library = TARGETS["host"].find_compiler(), f"{name}.{suffix}"
    flags = ["-DWITHOUT_FMI_HEADERS", *([] if WINDOWS else ["-fPIC"])]
    with scratch_folder() as folder:
        for file, text in sources.items():
            (folder / file).write_bytes(text)
        run_tool(compiler.compiling(SOURCE, "2", *flags), folder)
        shared = "-LD" if compiler.msvc else "-shared"
        run_tool(compiler.linking(library, shared, f"{SOURCE}.obj"), folder)
        bits = 64 if sys.maxsize > 2**32 else 32
        return {f"binaries/{system}{bits}/{library}": (folder / library).read_bytes()}
