"""Raw files: downloaded, or read from a folder or zip archive without unpacking it."""

import gzip
import io
import zipfile
import zlib
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO, Any

import psutil
import torch
from torch import Tensor

from hoplight.data.cache import cache_folder, locked
from hoplight.data.dataset import refuse
from hoplight.messages import UserError, log

MAX_BYTES = psutil.virtual_memory().total // 4  # of one file, unpacked
KEEP_BYTES = 2**28  # A smaller file is read only once.
DAMAGED = (OSError, EOFError, zlib.error, zipfile.BadZipFile, RuntimeError)


def download(url: str, name: str, sha256: str | None = None) -> Path:
    """The file at `url`, fetched once into the cache and checked against its checksum if one is known."""
    path = cache_folder() / "downloads" / name
    if path.exists():  # pooch only gives a file this name once it is whole
        return path
    import pooch

    pooch.get_logger().setLevel("ERROR")
    log.info(f"Downloading {url}")
    try:
        with locked(path):
            pooch.retrieve(url, sha256, path.name, path.parent, downloader=pooch.HTTPDownloader(timeout=30))
    except (OSError, ValueError) as error:
        status = getattr(getattr(error, "response", None), "status_code", None)
        cause = "wrong checksum" if "hash" in str(error) else f"HTTP {status}" if status else type(error).__name__
        raise UserError(f"Cannot download {url} ({cause}). Fetch it yourself and give it as --data.path.") from None
    if path.suffix == ".zip" and not zipfile.is_zipfile(path):
        path.unlink()
        raise UserError(f"{url} sent no whole zip archive. Try again, or fetch it yourself and give it as --data.path.")
    return path


def existing(path: str | None, option: str = "--data.path") -> Path:
    if path is None:
        raise UserError(f"This data needs {option}.")
    if not Path(path).expanduser().exists():
        raise UserError(f"{path} does not exist. Check {option}.")
    return Path(path).expanduser()


def unpack(file: IO[bytes], name: object, limit: int | None = None) -> bytes:
    """A file's bytes, gunzipped if its name says so. It is measured first, so a huge one never fills memory."""
    limit, size = limit or MAX_BYTES, 0
    stream = gzip.GzipFile(fileobj=file) if str(name).lower().endswith(".gz") else file
    try:
        kept = stream.read(min(limit + 1, KEEP_BYTES))
        while size + len(kept) <= limit and (piece := stream.read(2**22)):
            size += len(piece)
        if size + len(kept) > limit:
            raise _too_large(name, limit)
        if size:
            stream.seek(0)
        return stream.read() if size else kept
    except DAMAGED as error:
        raise UserError(f"{name} is cut short or damaged ({error}). Get a whole copy.") from None


def _too_large(name: object, limit: int) -> UserError:
    return UserError(f"{name} unpacks to more than {limit / 1e9:.1f} GB, too much for memory. Use a larger machine.")


class Archive:
    """A folder or a zip file, whose members are found by how their paths end."""

    def __init__(self, path: Path, content: IO[bytes] | None = None) -> None:
        self.path = path
        self.members: dict[str, Any]
        if path.is_dir():
            self.zip = None
            self.members = {p.relative_to(path).as_posix(): p for p in sorted(path.rglob("*")) if p.is_file()}
            return
        try:
            self.zip = zipfile.ZipFile(content or path)
        except DAMAGED:
            raise UserError(f"{path} is not a zip archive, or is cut short. Get a whole copy.") from None
        for member in self.zip.infolist():
            name = PureWindowsPath(member.filename)  # splits at either kind of slash
            if name.anchor or ".." in name.parts:
                raise UserError(f"{path} holds {member.filename!r}, a path that leaves its folder. Get a clean copy.")
            if member.file_size > MAX_BYTES:
                raise _too_large(f"{path}/{member.filename}", MAX_BYTES)
        self.members = {PureWindowsPath(m.filename).as_posix(): m for m in self.zip.infolist() if not m.is_dir()}

    def matches(self, ending: str) -> list[str]:
        visible = [name for name in self.members if not PurePosixPath(name).name.startswith(".")]
        return [name for name in visible if fnmatch(f"/{name}".lower(), f"*/{ending}".lower())]

    def find(self, ending: str) -> str:
        found = self.matches(ending)
        if not found:
            raise UserError(f"{self.path} has no {ending}. Give --data.path a whole copy of the data set.")
        if len(found) > 1:
            raise UserError(f"{self.path} has both {found[0]} and {found[1]}. Give --data.path one data set.")
        return found[0]

    def name(self, ending: str) -> str:
        return f"{self.path}/{self.find(ending)}"

    def read(self, ending: str) -> bytes:
        member = self.members[self.find(ending)]
        try:
            with self.zip.open(member) if self.zip else member.open("rb") as file:
                return unpack(file, self.name(ending))
        except DAMAGED as error:
            raise UserError(f"Cannot read {self.name(ending)}: {error}. Get a whole copy.") from None

    def numbers(self, ending: str, rows: int | None = None, gaps: bool = False) -> Tensor:
        """Comma-separated numbers as [rows, columns]: int64 if all are whole, else float64."""
        import pandas as pd

        name, content = self.name(ending), io.BytesIO(self.read(ending))
        try:
            frame = pd.read_csv(
                content, header=None, skipinitialspace=True, skip_blank_lines=not gaps, low_memory=False
            )
        except pd.errors.EmptyDataError:
            frame = pd.DataFrame({0: []}, dtype="int64")
        except ValueError as error:
            raise UserError(f"{name}: {str(error).strip()}. Get a whole copy.") from None
        numeric = frame.apply(pd.to_numeric, errors="coerce")
        bad = numeric.isna() & frame.notna() if gaps else numeric.isna()
        refuse(
            torch.tensor(bad.any(axis=1).to_numpy()),
            f"{name}: row {{}} is cut short or not numbers. Get a whole copy.",
            1,
        )
        if rows is not None and len(frame) != rows:
            raise UserError(f"{name} has {len(frame):,} rows, but the other files call for {rows:,}. Get a whole copy.")
        whole = all(dtype == "int64" for dtype in numeric.dtypes)
        return torch.tensor(numeric.to_numpy("int64" if whole else "float64")).contiguous()

    def integers(self, ending: str, rows: int | None = None, columns: int | None = None) -> Tensor:
        values, name = self.numbers(ending, rows), self.name(ending)
        if columns and len(values) and values.size(1) != columns:
            raise UserError(f"{name} has {values.size(1)} columns, not {columns}. Get a whole copy.")
        refuse((values != values.long()).any(1), f"{name}: row {{}} is not whole numbers. Correct it.", 1)
        return values.long().reshape(len(values), columns or values.size(1))
