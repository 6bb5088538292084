"""What a C header offers, read from its own text."""

import re
from dataclasses import dataclass
from functools import cached_property

from rbfpso.errors import RbfpsoError


@dataclass(frozen=True)
class Header:
    text: str

    @cached_property
    def name(self) -> str:
        """The prefix of its functions: the --name that it was exported with."""
        for name in re.findall(r"\b(\w+)_predict\s*\(", self._code):
            if re.search(rf"define\s+{name.upper()}_N_OUTPUTS\s+\(?\d", self._code):
                return str(name)
        raise RbfpsoError("not a header from `rbfpso export --c`: it has no predict function")

    @cached_property
    def macros(self) -> dict[str, int]:
        """Its whole-number macros, without their prefix."""
        pattern = rf"^\s*#\s*define\s+{self.name.upper()}_(\w+)\s+\(?(-?\d+)[uUlL]*\)?\s*$"
        return {name: int(value) for name, value in re.findall(pattern, self._code, re.MULTILINE)}

    @property
    def sample_period(self) -> str | None:
        """The text of that macro, if it has one."""
        found = re.search(rf"define\s+{self.name.upper()}_SAMPLE_PERIOD\s+(\S+)", self._code)
        return found[1] if found else None

    @property
    def fixed(self) -> bool:
        """Whether it has the integer core."""
        return "FIXED_POINT" in self.macros

    def declares(self, suffix: str) -> bool:
        """Whether it has a function or type such as `predict_q`."""
        return re.search(rf"\b{self.name}_{suffix}\b", self._code) is not None

    @cached_property
    def _code(self) -> str:
        """The text without its comments, where a column's name could pass for code."""
        return re.sub(r"/\*.*?\*/|//[^\n]*", " ", self.text, flags=re.DOTALL)
