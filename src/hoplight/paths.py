"""Names, makes and finds the folders of runs. It imports no torch."""

import json
import tempfile
import time
from pathlib import Path
from typing import Any


def safe_name(name: str) -> str:
    """Users' text as one short component of a path."""
    return "".join(c if c.isalnum() or c in "-_+" else "_" for c in name[:80])


def new_folder(name: str, root: str | Path = "logs") -> Path:
    root = Path(root).expanduser()
    root.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=f"{time.strftime('%Y%m%d-%H%M%S')}-{safe_name(name)}-", dir=root))
    folder.chmod(root.stat().st_mode)
    return root / folder.name


def read_result(folder: Path) -> dict[str, Any] | None:
    try:
        return json.loads((folder / "result.json").read_bytes())
    except (FileNotFoundError, ValueError):
        return None


def run_folder(run: str) -> Path:
    """Given it, or one of its checkpoints."""
    path = Path(run).expanduser()
    return path if path.is_dir() else path.absolute().parent.parent
