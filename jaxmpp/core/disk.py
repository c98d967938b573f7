"""Files that are written whole or not at all, and read with their damage named."""

import contextlib
import io
import os
import uuid
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[IO[bytes]]:
    """Write a file whole or not at all. Of two writers, the one that ends last wins."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with temporary.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    except OSError as error:
        mend = "What was saved before is intact. Mend that, and run the same command again"
        raise OSError(error.errno, f"Could not write {path}: {error.strerror}. {mend}.") from error
    finally:
        temporary.unlink(missing_ok=True)


def read_archive(path: Path, mend: str, skip: str | None = None) -> dict[str, np.ndarray]:
    """Every array whose name does not start with `skip`.

    `np.load` would miss some damage: it trusts the archive's directory, and an array's header
    before its checksum.
    """
    try:
        with path.open("rb") as file, zipfile.ZipFile(file) as archive:
            file.seek(-12, os.SEEK_END)  # the directory's count of entries, which zipfile ignores
            if int.from_bytes(file.read(2), "little") != min(len(archive.infolist()), 0xFFFF):
                raise ValueError("its directory is incomplete")
            arrays = {}
            for entry in archive.infolist():
                with archive.open(entry) as member:  # this compares the two copies of its name
                    name = entry.filename.removesuffix(".npy")
                    if not (skip and name.startswith(skip)):
                        content = io.BytesIO(member.read())
                        arrays[name] = np.lib.format.read_array(content, allow_pickle=False)
            return arrays
    except (FileNotFoundError, MemoryError):
        raise
    except Exception as error:  # each decompressor has errors of its own
        raise ValueError(f"{path} is damaged ({error}). {mend}") from None
