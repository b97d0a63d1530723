"""Files that appear whole or not at all, and that replace only what we wrote."""

import hashlib
import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from filelock import FileLock

from hoplight.messages import UserError

PARTIAL = f".*.{'[0-9a-f]' * 8}.partial"
WRITTEN = ".written.json"  # the hashes of the reports that we wrote in a folder
unfinished: set[Path] = set()  # A signal handler removes these before it ends the process.


@contextmanager
def replacing(path: Path, report: bool = False) -> Iterator[IO[Any]]:
    """Write beside `path`, then rename: a crash or a full disk leaves the old file as it was.

    A `report` is something that people edit or may already have, such as summary.md. See `refuse_foreign`.
    """
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    unfinished.add(partial)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if report:
            _record(path, _hash(partial))
        partial.replace(path)
    except (OSError, RuntimeError) as error:  # torch.save reports a full disk as a RuntimeError.
        cause = error if isinstance(error, OSError) else error.__context__
        if not isinstance(cause, OSError):
            raise
        raise UserError(f"Cannot write {path}: {cause.strerror}. Free space or choose another folder.") from None
    finally:
        if partial.exists():
            partial.unlink()
        unfinished.discard(partial)


def write_text(path: Path, text: str, report: bool = False) -> None:
    with replacing(path, report) as file:
        file.write(text.encode())


def refuse_foreign(folder: Path, names: Iterable[str], all_ours: bool = False) -> None:
    """Stop before any work if one of these files exists and is not as we left it.

    `all_ours` says that the folder is known to be ours, which settles it for files that have no recorded hash.
    """
    for path in (folder / name for name in names):
        hashes = _recorded(path.parent).get(path.name)
        if path.exists() and not (all_ours if hashes is None else path.is_file() and _hash(path) in hashes):
            whose = "was not written by hoplight" if hashes is None else "has been edited since hoplight wrote it"
            raise UserError(f"{path} {whose}, and would be overwritten. Move it, or give another --out.")


def is_intact(archive: Path) -> bool:
    """Whether a file of `torch.save` or `numpy.savez` matches its own checksums. torch does not look at them."""
    try:
        with zipfile.ZipFile(archive) as members:
            return members.testzip() is None
    except (OSError, EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile):
        return False


def _record(path: Path, digest: str) -> None:
    """The file's present hash stays too, so that a kill before the rename leaves it ours."""
    with FileLock(path.with_name(".written.lock")):
        hashes = [digest, _hash(path)] if path.is_file() else [digest]
        write_text(path.with_name(WRITTEN), json.dumps(_recorded(path.parent) | {path.name: hashes}))


def _recorded(folder: Path) -> dict[str, list[str]]:
    try:
        return json.loads((folder / WRITTEN).read_bytes())
    except (OSError, ValueError):
        return {}


def _hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
