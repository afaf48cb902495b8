"""Talk to the user: results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from mtml.core.text import printable
from mtml.io.atomic import replacing


def say(*lines: object) -> None:
    """Print notes, one line each, with no character that could steer a terminal."""
    for line in lines:
        print(printable(" ".join(str(line).splitlines())), file=sys.stderr)


def show(text: str, content: Any, as_json: bool, output: Path | None = None) -> None:
    """Give a result as text or, by flag or by the file's extension, as JSON."""
    if as_json or (output is not None and output.suffix.lower() == ".json"):
        plain = json.loads(json.dumps(content, default=str), parse_constant=str)  # no Infinity
        text = json.dumps(plain, indent=2)
    if output is None:
        print(text)
        return
    with replacing(output) as file:
        file.write(f"{text}\n".encode())


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse, before any work, outputs that would overwrite an input or cannot be written."""
    taken = [path for path in inputs if path is not None]
    for output in filter(None, outputs):
        if output.is_char_device():  # /dev/null or a terminal, where nothing is overwritten
            continue
        for other in taken:
            are_linked = output.exists() and other.exists() and output.samefile(other)
            if are_linked or output.resolve() == other.resolve():
                raise ValueError(
                    f"Writing {output} would overwrite {other}, which this command also uses. "
                    "Choose another name."
                )
        if output.is_dir() or not output.resolve().parent.is_dir():
            raise ValueError(f"Cannot write {output}: it is a folder, or its folder is missing.")
        taken.append(output)
