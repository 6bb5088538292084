"""A ZIP archive whose bytes depend on its files alone, as a workbook and an FMU are."""

import io
import zipfile
from collections.abc import Mapping


def zipped(files: Mapping[str, bytes]) -> bytes:
    """The first file is not compressed, so that `export` can find its own mark there."""
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for place, (name, data) in enumerate(files.items()):
            entry = zipfile.ZipInfo(name)  # dated 1980
            entry.external_attr = 0o100644 << 16  # a plain file that all may read
            archive.writestr(entry, data, zipfile.ZIP_DEFLATED if place else zipfile.ZIP_STORED)
    return content.getvalue()


def xml_safe(text: str) -> str:
    """With a space for each control character, most of which XML cannot hold."""
    return "".join(c if c.isprintable() else " " for c in text)


def unused_name(wanted: str, taken: list[str]) -> str:
    """`wanted`, with underscores until it is not among `taken`, to which it is then added."""
    while wanted in taken:
        wanted += "_"
    taken.append(wanted)
    return wanted
