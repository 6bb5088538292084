"""From a Model to C and ONNX. `export` and `verify` take their flags from the table of formats."""

from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from rbfpso.exporters.c.header import to_c, to_source
    from rbfpso.exporters.c.libraries import to_arduino, to_esp_idf, to_zephyr
    from rbfpso.exporters.onnx.graph import to_onnx

__all__ = ["to_arduino", "to_c", "to_esp_idf", "to_onnx", "to_source", "to_zephyr"]


class Format(NamedTuple):
    """`module` has to_FORMAT(model, **options): a text, a graph, or each file's text by path."""

    what: str
    module: str
    options: tuple[str, ...]
    suffix: str = ""  # of its file; a library has none
    manifest: str = ""  # the file by which a folder is known to be such a library
    verifier: str = ""  # the module with verify(verdict, model, file's bytes or None, data)


_C = ("name", "fixed", "decimals", "table")
FORMATS = {
    "c": Format("a self-contained C header", "c.header", _C, ".h"),
    "source": Format("the C as a .h and a .c instead", "c.header", (*_C, "stem"), ".h"),
    "arduino": Format("an Arduino library", "c.libraries", _C, manifest="library.properties"),
    "zephyr": Format("a Zephyr module", "c.libraries", _C, manifest="zephyr/module.yml"),
    "esp_idf": Format("an ESP-IDF component", "c.libraries", _C, manifest="idf_component.yml"),
    "onnx": Format("an ONNX graph", "onnx.graph", ("stateful", "bare"), ".onnx", verifier="onnx"),
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that writing a header does not wait for the onnx package.
    if name.startswith("to_") and (form := FORMATS.get(name.removeprefix("to_"))):
        return getattr(import_module(f"{__name__}.{form.module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
