"""From a Model to other forms. `export` and `verify` take their flags from the table of formats."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rbfpso.exporters.c.header import to_c, to_source
    from rbfpso.exporters.c.libraries import to_arduino, to_esp_idf, to_zephyr
    from rbfpso.exporters.ecu_map import to_map
    from rbfpso.exporters.equations import to_formula
    from rbfpso.exporters.fmu import to_fmu
    from rbfpso.exporters.onnx.graph import to_onnx
    from rbfpso.exporters.workbook import to_xlsx

__all__ = [
    "to_arduino",
    "to_c",
    "to_esp_idf",
    "to_fmu",
    "to_formula",
    "to_map",
    "to_onnx",
    "to_source",
    "to_xlsx",
    "to_zephyr",
]


class Format(NamedTuple):
    """`module` has to_FORMAT(model, **options): a text, bytes, a graph, a map, or texts by path."""

    what: str
    module: str
    options: tuple[str, ...]
    suffix: str = ""  # of its file; a library has none
    manifest: str = ""  # the file by which a folder is known to be such a library
    verifier: str = ""  # the module with verify(verdict, model, file's bytes or None, data)


_C = ("name", "fixed", "decimals", "table")
_ONNX = ("stateful", "observer", "bare")
FORMATS = {
    "c": Format("a self-contained C header", "c.header", _C, ".h"),
    "source": Format("the C as a .h and a .c instead", "c.header", (*_C, "stem"), ".h"),
    "arduino": Format("an Arduino library", "c.libraries", _C, manifest="library.properties"),
    "zephyr": Format("a Zephyr module", "c.libraries", _C, manifest="zephyr/module.yml"),
    "esp_idf": Format("an ESP-IDF component", "c.libraries", _C, manifest="idf_component.yml"),
    "onnx": Format("an ONNX graph", "onnx.graph", _ONNX, ".onnx", verifier="onnx"),
    "formula": Format("the equations, by default to standard output", "equations", (), ".txt"),
    "xlsx": Format("a workbook with live formulas", "workbook", (), ".xlsx"),
    "map": Format("an ECU's table as CSV", "ecu_map", ("map",), ".map.csv"),
    "fmu": Format("an FMI 2.0 co-simulation unit", "fmu", ("name",), ".fmu", verifier="fmu"),
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that writing a header does not wait for the onnx package.
    if name.startswith("to_") and (form := FORMATS.get(name.removeprefix("to_"))):
        return getattr(import_module(f"{__name__}.{form.module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
