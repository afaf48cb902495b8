"""Write a file whole or not at all."""

import errno
import io
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias, cast

FilePath: TypeAlias = str | os.PathLike[str]

_CANNOT_WRITE = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EPIPE)
_STANDARD = {"/dev/stdout": 1, "/dev/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}


class Stream(io.BufferedIOBase):
    """Writes on to a file, and never seeks in it or closes it.

    /dev/null lets a writer seek but is always at 0, and a pipe has no position, so it is counted.
    """

    name = ""

    def __init__(self, file: BinaryIO) -> None:
        self._file: BinaryIO | None = file
        self._position = 0

    def write(self, data: Any) -> int:
        """Write bytes, and return how many."""
        size = memoryview(data).nbytes if self._file is None else self._file.write(data)
        self._position += size
        return size

    def abandon(self) -> None:
        """Discard whatever is written from now on."""
        self._file = None

    def tell(self) -> int:
        """Return the number of bytes written."""
        return self._position

    def writable(self) -> bool:
        """Say that it can be written to."""
        return True

    def isatty(self) -> bool:
        """Say whether the file is a terminal."""
        return self._file is not None and self._file.isatty()


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is complete and on disk."""
    target = Path(path).resolve()
    draft = target.parent / f".{target.name[:40]}.{secrets.token_hex(4)}.tmp"
    try:
        if is_stream(path):
            descriptor = _STANDARD.get(os.fspath(path))  # opened anew, it would lose its place
            with open(path if descriptor is None else os.dup(descriptor), "wb") as file:
                yield cast(BinaryIO, Stream(file))
            return
        if not target.parent.is_dir():
            raise FileNotFoundError(f"Cannot write {path}: its folder does not exist.")
        file = draft.open("xb")
        try:
            with file:
                if target.exists():
                    shutil.copymode(target, draft)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        if error.filename == str(draft) or (not error.filename and error.errno in _CANNOT_WRITE):
            error.filename = os.fspath(path)
        raise


def is_stream(path: FilePath) -> bool:
    """Say whether a path is a pipe or a device, which can be written to but not replaced."""
    return os.fspath(path) in _STANDARD or (Path(path).exists() and not Path(path).is_file())
