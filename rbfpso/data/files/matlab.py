"""The variables of a MATLAB file as columns. Whatever is not read is listed in a note."""

from collections import Counter
from collections.abc import Iterator
from itertools import permutations
from typing import Any

import numpy as np
import pandas as pd

from rbfpso.data.files.folded import unfolded
from rbfpso.data.files.sheet import Sheet
from rbfpso.data.files.smoothness import SMOOTH, is_monotone, roughness
from rbfpso.errors import RbfpsoError
from rbfpso.names import listing

_FEWEST_IN_A_MAP = 4  # rows and columns, with its axes; a narrower matrix is a few signals
_LARGEST_MAP = 10**5  # cells

Arrays = dict[str, Any]  # vectors and matrices of numbers, by name


def matlab_frame(variables: dict[str, Any], layout: str | None, notes: list[str]) -> pd.DataFrame:
    """`variables` are as `scipy.io.loadmat` gives them with `simplify_cells`."""
    leaves = _distinct(list(_leaves({k: v for k, v in variables.items() if k[:2] != "__"})))
    arrays = {name: value for name, value in leaves.items() if _is_array(value)}
    if not arrays:
        raise RbfpsoError(
            f"this MATLAB file has no vector or matrix of numbers, only {listing(list(leaves))}; "
            "save a table or a timeseries as CSV, with writetable"
        )
    if layout != "columns" and (points := _map_points(arrays, forced=layout == "map")):
        notes.append("read as a map, with a row for each cell")
        arrays = points
    elif layout != "columns" and (points := _map_with_its_axes(arrays, forced=layout == "map")):
        notes.append("read its one matrix as a map, with a row for each cell")
        arrays, leaves = points, {name: None for name in leaves if name not in arrays}
    elif layout == "map":
        raise RbfpsoError("--layout map needs a matrix, and a rising vector for each of its axes")
    arrays = _of_main_length(arrays)
    if others := [name for name in leaves if name not in arrays]:
        rows = len(next(iter(arrays.values())))
        names = listing(others, most=len(others))
        notes.append(f"left out {names}, as the variables read are numbers in {rows:,} rows")

    columns = []
    for name, array in arrays.items():
        for k, column in enumerate(array.T, 1):
            own = name if array.shape[1] == 1 else f"{name}{k}"
            columns.append((f"{name}({k})" if own != name and own in arrays else own, column))
    return pd.DataFrame(_distinct(columns))


def _leaves(variables: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """All that structures and cells hold. A lone structure's fields keep their own names."""
    for name, value in variables.items():
        inner = f"{prefix}{name}." if len(variables) > 1 else prefix
        if isinstance(value, dict) and {"values", "label"} <= value.keys() and len(value["label"]):
            yield str(value["label"]), value["values"]  # one of Simulink's signals
        elif isinstance(value, dict) and value:
            yield from _leaves(value, inner)
        elif isinstance(value, list) or (np.ndim(value) == 1 and value.dtype == object):
            items = list(value)
            if all(isinstance(item, int | float) for item in items):
                yield prefix + name, np.array(items, float)
            else:
                yield from _leaves(
                    {f"{name}({k})": item for k, item in enumerate(items, 1)}, prefix
                )
        else:
            yield prefix + name, value


def _distinct(named: list[tuple[str, Any]]) -> dict[str, Any]:
    """A name that comes again is numbered, so that neither value is lost."""
    found: dict[str, Any] = {}
    for name, value in named:
        copies = (f"{name} ({k})" if k > 1 else name for k in range(1, len(named) + 2))
        found[next(copy for copy in copies if copy not in found)] = value
    return found


def _is_array(value: Any) -> bool:
    is_numbers = isinstance(value, np.ndarray) and value.dtype.kind in "biufc"
    return is_numbers and value.ndim in (1, 2) and value.size > 0


def _of_main_length(arrays: Arrays) -> Arrays:
    """Each as [rows, columns], for the number of rows that holds most numbers."""
    matrices = {name: array.reshape(len(array), -1) for name, array in arrays.items()}
    matrices = {name: max(matrix, matrix.T, key=len) for name, matrix in matrices.items()}
    sizes: Counter[int] = Counter()
    for matrix in matrices.values():
        sizes[len(matrix)] += matrix.size
    [(rows, _)] = sizes.most_common(1)
    return {name: matrix for name, matrix in matrices.items() if len(matrix) == rows}


def _map_points(arrays: Arrays, forced: bool) -> Arrays:
    """The largest matrices as one vector each, after their two axes; or none, if they have none."""
    real = {name: array.astype(float) for name, array in arrays.items() if array.dtype.kind != "c"}
    largest = max(real.values(), key=np.size, default=np.zeros(0))
    if largest.ndim < 2:
        return {}
    maps = {name: array for name, array in real.items() if array.shape == largest.shape}
    axes = {name: array for name, array in real.items() if array.ndim == 1 and is_monotone(array)}
    across = [name for name, cells in maps.items() if (cells == cells[:1]).all()]
    down = [name for name, cells in maps.items() if (cells == cells[:, :1]).all()]
    if set(across) - set(down) and set(down) - set(across):  # as meshgrid and ndgrid make them
        return {name: maps[name].ravel() for name in [*down, *across, *maps]}

    pairs = [
        (a, b) for a, b in permutations(axes, 2) if (len(axes[a]), len(axes[b])) == largest.shape
    ]
    if not pairs:
        return {}
    side, top = pairs[0]
    is_smooth = max(roughness(largest, axes[top]), roughness(largest.T, axes[side])) < SMOOTH
    if not (forced or is_smooth):
        return {}
    if len(pairs) > 1 and not forced:
        raise RbfpsoError(
            f"{next(iter(maps))!r} looks like a map, but its size does not tell its axes; add "
            f"--layout map if {side!r} runs down its rows and {top!r} along its columns, or else "
            "save the axes as ndgrid gives them"
        )
    grid = dict(zip((side, top), np.meshgrid(axes[side], axes[top], indexing="ij"), strict=True))
    return {name: cells.ravel() for name, cells in (grid | maps).items()}


def _map_with_its_axes(arrays: Arrays, forced: bool) -> Arrays:
    """A matrix that is alone in its file is judged as the same numbers in a text file would be."""
    [matrix, *others] = arrays.values()
    is_wide = matrix.ndim == 2 and min(matrix.shape) >= _FEWEST_IN_A_MAP
    if others or not is_wide or matrix.size > _LARGEST_MAP or matrix.dtype.kind == "c":
        return {}
    lines = pd.DataFrame(max(matrix, matrix.T, key=len)).to_csv(index=False, header=False)
    found = unfolded(Sheet.of(["sep=,", *lines.splitlines()], "."), forced, ())
    if not found:
        return {}
    names, *rows = found.rows
    cells = pd.DataFrame(rows, columns=names)
    return {name: pd.to_numeric(column).to_numpy() for name, column in cells.items()}
