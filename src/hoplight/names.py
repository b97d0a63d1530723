"""Classes and functions by name, so that options and checkpoints hold plain values."""

import inspect
import json
import pkgutil
import sys
from contextlib import suppress
from typing import Any

from hoplight.fingerprints import fingerprint
from hoplight.messages import UserError, nearest

_local: dict[str, Any] = {}  # What Python callers gave us that has no import path, such as a lambda.


def resolve(name: str, what: str) -> Any:
    """The object of that name. `what` says in an error what it was to be."""
    if name in _local:
        return _local[name]
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        if is_local(name):
            raise UserError(
                f"The {what} {name} exists only in the script or notebook that made it. "
                "Use the run from there, or move it to a module and train again."
            ) from None
        hint = nearest(name.rpartition(".")[2], dir(getattr(error, "obj", None))) or " Check its name and PYTHONPATH."
        raise UserError(f"Cannot import the {what} {name}: {error}.{hint}") from None


def resolve_class(name: str | type, base: type, what: str) -> type:
    """A checkpoint names its classes, so nothing but a class of the right kind may be called."""
    found = resolve(name, what) if isinstance(name, str) else name
    if not (isinstance(found, type) and issubclass(found, base)):
        kind = "torch.nn.Module" if base.__name__ == "Module" else base.__name__
        raise UserError(f"{name} is not a {kind} class, so it cannot be the {what}. See docs/extending.md.")
    return found


def name_of(thing: Any) -> Any:
    """An import path or, for an object such as a PyG transform, its `class_path` and `init_args`."""
    if isinstance(thing, list | tuple):
        return [name_of(part) for part in thing]
    if not callable(thing):
        return thing
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    name = f"{named.__module__}.{named.__qualname__}"
    if name == "torch_geometric.transforms.compose.Compose":
        return name_of(thing.transforms)
    if getattr(sys.modules.get(named.__module__), named.__qualname__, None) is named:
        if named is thing:
            return name
        if (arguments := _arguments(thing)) is not None:
            return {"class_path": name, "init_args": arguments}
    return local_name(thing, fingerprint(thing))


def local_name(thing: Any, version: str) -> str:
    """A name that only this process can resolve."""
    named = thing if hasattr(thing, "__qualname__") else type(thing)
    name = f"{named.__module__}.<{version}>.{named.__name__}"
    _local[name] = thing
    return name


def _arguments(thing: Any) -> dict[str, Any] | None:
    """Plain arguments that make an equal object, if its attributes tell them."""
    with suppress(Exception):
        takes = inspect.signature(type(thing)).parameters
        arguments = json.loads(json.dumps({key: value for key, value in vars(thing).items() if key in takes}))
        if vars(type(thing)(**arguments)) == vars(thing):
            return arguments
    return None


def is_local(names: Any) -> bool:
    """Whether any of these names means nothing to another process."""
    return "__main__." in str(names) or ".<" in str(names)
