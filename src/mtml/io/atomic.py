"""Write a file whole or not at all."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryFile
from typing import BinaryIO, TypeAlias

FilePath: TypeAlias = str | os.PathLike[str]

_CANNOT_WRITE = (errno.ENOSPC, errno.EFBIG, errno.EDQUOT, errno.EPIPE)
_STANDARD = {"/dev/stdout": 1, "/dev/fd/1": 1, "/dev/stderr": 2, "/dev/fd/2": 2}


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """Yield a file that takes the place of `path` only once it is complete and on disk."""
    target, descriptor = Path(path).resolve(), _STANDARD.get(os.fspath(path))
    draft = target.parent / f".{target.name[:40]}.{secrets.token_hex(4)}.tmp"
    try:
        if descriptor or (Path(path).exists() and not Path(path).is_file()):
            # A pipe or a device cannot be replaced. Opened anew, standard output loses its place.
            with TemporaryFile() as whole:
                yield whole
                whole.seek(0)
                with open(os.dup(descriptor) if descriptor else path, "wb") as stream:
                    shutil.copyfileobj(whole, stream)
            return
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
