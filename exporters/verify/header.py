"""What a C header offers, read from its own text."""

import re
from pathlib import Path

from rbfpso.errors import RbfpsoError


class Header:
    def __init__(self, text: str) -> None:
        self.text = text
        # In a comment, a column's name could pass for code.
        self.code = re.sub(r"/\*.*?\*/|//[^\n]*", " ", text, flags=re.DOTALL)
        for name in re.findall(r"\b(\w+)_predict\s*\(", self.code):
            self.name: str = name  # the prefix of its functions: the --name of its export
            pattern = rf"^\s*#\s*define\s+{name.upper()}_(\w+)[ \t]*(.*)$"
            found = re.findall(pattern, self.code, re.MULTILINE)
            # Each value has lost its brackets, and an integer its suffix.
            self.macros: dict[str, str] = {key: text.strip("() \t\ruUlL") for key, text in found}
            if self.macros.get("N_OUTPUTS", "").isdecimal():
                return
        raise RbfpsoError("not a header from `rbfpso export --c`: it has no predict function")

    @property
    def fixed(self) -> bool:
        """Whether it has the integer core."""
        return "FIXED_POINT" in self.macros

    def declares(self, suffix: str) -> bool:
        """Whether it has a function or type such as `predict_q`."""
        return re.search(rf"\b{self.name}_{suffix}\b", self.code) is not None


def read_header(path: Path) -> Header:
    """With its .c, if it is half of a pair: that is beside it or, in a module, a folder up."""
    header = Header(path.read_text("utf-8-sig", "replace"))
    if re.search(rf"\b{header.name}_predict\s*\([^;{{]*\)\s*{{", header.code):
        return header
    for folder in path.absolute().parents[:2]:
        if (source := folder / f"{path.stem}.c").is_file():
            own = rf'(?m)^\s*#\s*include\s*"{re.escape(path.name)}"'
            text = re.sub(own, "", source.read_text("utf-8-sig", "replace"))
            return Header(f"{header.text}\n{text}")
    raise RbfpsoError(f"{path} only declares its calls, and there is no {path.stem}.c beside it")
