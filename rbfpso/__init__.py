"""Tiny RBF networks from a CSV, exported as verified C and ONNX."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rbfpso import exporters
    from rbfpso.api import train
    from rbfpso.errors import RbfpsoError
    from rbfpso.evaluate.assessment import assess
    from rbfpso.methods.next_points import suggest
    from rbfpso.model import Model, load

__all__ = ["Model", "RbfpsoError", "assess", "exporters", "load", "suggest", "train"]

_HOMES = {
    "assess": "evaluate.assessment",
    "Model": "model",
    "RbfpsoError": "errors",
    "load": "model",
    "suggest": "methods.next_points",
    "train": "api",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that `rbfpso --help` does not wait for NumPy.
    if name == "exporters":
        return import_module("rbfpso.exporters")
    if name in _HOMES:
        return getattr(import_module(f"rbfpso.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'rbfpso' has no attribute {name!r}")
