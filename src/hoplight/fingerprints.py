"""Fingerprints the code that a class or function runs, so that an edit to it is noticed.

It follows the names that the code uses, through your modules and ours, and stops at installed libraries.
Comments, docstrings, layout and code that is never referred to make no difference.
"""

import ast
import dis
import functools
import hashlib
import importlib.util
import inspect
import linecache
import os
import site
import sys
import sysconfig
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

LIBRARIES = (*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib"))
_IMPORTED_AT = time.time()
_sources: dict[int, tuple[Any, "Source"]] = {}
IMPORT = dis.opmap["IMPORT_NAME"]
WRAPPED = ("__wrapped__", "__func__", "fget", "func")  # where decorators, properties and partials keep their function


def fingerprints(*objects: Any) -> dict[str, str]:
    """A hash for each module whose code these objects use."""
    walk = _Walk()
    for thing in objects:
        walk.visit(thing, getattr(thing, "__module__", ""), with_values=True)
    return {module: _hash(sorted(pieces)) for module, pieces in sorted(walk.pieces.items())}


def fingerprint(*objects: Any) -> str:
    return _hash(fingerprints(*objects))


class Source(NamedTuple):
    """A file without its comments and docstrings."""

    functions: dict[tuple[int, str], str]  # by first line and name
    assignments: dict[str, str]  # by name; in a class, by "Class.name"
    imports: dict[str, tuple[str, str]]  # for each name, the module and the name that it is imported from


class _Walk:
    def __init__(self) -> None:
        self.pieces: dict[str, set[str]] = defaultdict(set)
        self.seen: dict[int, Any] = {}

    def visit(self, thing: Any, module: str, with_values: bool, name: str = "") -> None:
        """`with_values` also records the numbers and text that it holds, as found under `name` in `module`."""
        is_array = hasattr(type(thing), "tolist")
        if is_array or isinstance(thing, str | int | float | None):
            if with_values:
                self.pieces[module].add(_hash([name, thing.tolist() if is_array else thing]))
            return
        if id(thing) in self.seen or isinstance(thing, ModuleType):
            return
        self.seen[id(thing)] = thing
        if isinstance(thing, type):
            self.visit_class(thing)
            return
        if isinstance(thing, FunctionType):
            self.visit_function(thing)
        elif isinstance(thing, dict | list | tuple):
            for key, value in thing.items() if isinstance(thing, dict) else enumerate(thing):
                self.visit(value, module, with_values, f"{name}[{key}]")
        elif callable(thing) or not _is_library(type(thing).__module__):
            self.visit_class(type(thing))
            state = [getattr(thing, key, None) for key in ("__dict__", "args", "keywords", "__self__")]
            self.visit(state, module, with_values, f"{name} {type(thing).__name__}")
        for key in WRAPPED:
            if inspect.getattr_static(thing, key, None) is not None:
                self.visit(getattr(thing, key), module, with_values)

    def visit_class(self, cls: type) -> None:
        if _is_library(cls.__module__):
            return
        self.pieces[cls.__module__].add(f"class {cls.__name__}{[base.__name__ for base in cls.__bases__]}")
        self.visit(cls.__bases__, cls.__module__, with_values=False)
        for name, member in sorted(vars(cls).items()):
            by_pyg = str(getattr(member, "__module__", "")).endswith(("_propagate", "_edge_updater"))
            if not by_pyg and (callable(member) or not name.startswith("__")):
                self.visit_variable(member, cls.__module__, f"{cls.__name__}.{name}")

    def visit_function(self, function: FunctionType) -> None:
        module, code = function.__globals__.get("__name__", ""), function.__code__
        if _is_library(module):
            return
        self.pieces[module].add(_text_of(code, code.co_filename))
        names = {name for inner in _codes(code) for name in inner.co_names}
        self.visit_names(function.__globals__, module, names)
        for imported in _imported_inside(code):
            self.visit_names(vars(imported), imported.__name__, names)
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        defaults = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        for position, value in enumerate(cells + defaults):  # A list or a dict may be state that the run changes.
            self.visit(value, module, not isinstance(value, list | dict), f"{code.co_name} {position}")

    def visit_names(self, variables: dict[str, Any], module: str, names: set[str]) -> None:
        """A module's variables of these names. `helpers.scale` uses both `helpers` and `scale`."""
        for name in sorted(names & variables.keys()):
            value = variables[name]
            if not isinstance(value, ModuleType):
                self.visit_variable(value, module, name)
            elif not _is_library(value.__name__):
                self.visit_names(vars(value), value.__name__, names - {name})

    def visit_variable(self, value: Any, module: str, name: str) -> None:
        """What the file assigns counts, not the value, which may be a counter. A notebook has only the value."""
        loaded = sys.modules.get(module)
        source = _source_of(loaded)
        if name in source.imports and name not in source.assignments:
            origin, original = source.imports[name]
            origin = importlib.util.resolve_name(origin, getattr(loaded, "__package__", None))
            if origin != module and not _is_library(origin):
                return self.visit_variable(value, origin, original)
        assigned = source.assignments.get(name, "")
        if assigned:
            self.pieces[module].add(assigned)
        if not assigned.endswith(("= {}", "= []")):  # What fills those as the program runs is not code.
            self.visit(value, module, with_values=not any(source) and not name.startswith("_"), name=name)
        return None


@functools.cache
def _text_of(code: CodeType, file: str) -> str:
    """The function's source or, if that is unknown or is no longer what was loaded, its byte code."""
    text = _read(file)
    found = _parse(text).functions.get((code.co_firstlineno, code.co_name))
    may_be_edited = os.path.exists(file) and os.path.getmtime(file) > _IMPORTED_AT
    if found and (not may_be_edited or code in _codes(compile(text, file, "exec", dont_inherit=True))):
        return found
    constants = [_text_of(value, "") if isinstance(value, CodeType) else value for value in code.co_consts]
    constants = [sorted(map(repr, value)) if isinstance(value, frozenset) else value for value in constants]
    return repr([code.co_code, code.co_names, constants])


def _source_of(module: ModuleType | None) -> Source:
    """As it was when first seen: a later edit changes nothing until the module is loaded again."""
    loading = getattr(module, "__spec__", None) or module
    if id(loading) not in _sources:
        _sources[id(loading)] = loading, _parse(_read(getattr(module, "__file__", None) or ""))
    return _sources[id(loading)][1]


@functools.cache
def _imported_names(code: CodeType) -> list[str]:
    steps = (step for inner in _codes(code) if IMPORT in inner.co_code[::2] for step in dis.get_instructions(inner))
    return [step.argval for step in steps if step.opname == "IMPORT_NAME"]


def _imported_inside(code: CodeType) -> Iterator[ModuleType]:
    """The modules of yours that a function imports when it is called."""
    for name in _imported_names(code):
        with suppress(ImportError, ValueError):
            found = importlib.util.find_spec(name.partition(".")[0])
            if found and found.has_location and not str(found.origin).startswith(LIBRARIES):
                yield importlib.import_module(name)


def _is_library(module: str) -> bool:
    if module == "__main__" or module.partition(".")[0] == "hoplight":
        return False
    file = getattr(sys.modules.get(module), "__file__", None)
    if file is None:
        return module.partition(".")[0] in sys.stdlib_module_names or module.startswith("namedtuple_")
    return file.startswith(LIBRARIES)


def _codes(code: CodeType) -> Iterator[CodeType]:
    """It and the functions that are defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes(constant)


def _read(file: str) -> str:
    linecache.checkcache(file)
    return "".join(linecache.getlines(file))


@functools.cache
def _parse(text: str) -> Source:
    source = Source(defaultdict(str), defaultdict(str), {})
    try:
        tree = ast.parse(text)
    except SyntaxError:
        return source
    functions: list[tuple[int, str, ast.AST]] = []
    scopes = [("", tree.body)]
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            node.body = node.body[1:] if ast.get_docstring(node) else node.body
            functions.append((min([node.lineno, *(line.lineno for line in node.decorator_list)]), node.name, node))
        elif isinstance(node, ast.Lambda):
            functions.append((node.lineno, "<lambda>", node))
        elif isinstance(node, ast.ClassDef):
            scopes.append((f"{node.name}.", node.body))
        elif isinstance(node, ast.ImportFrom):
            origin = "." * node.level + (node.module or "")
            source.imports.update({alias.asname or alias.name: (origin, alias.name) for alias in node.names})
    for line, name, node in functions:
        source.functions[line, name] += ast.unparse(node)
    for prefix, body in scopes:
        for statement in body:
            if isinstance(statement, ast.Assign | ast.AnnAssign):
                for node in ast.walk(statement):
                    if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                        source.assignments[prefix + node.id] += ast.unparse(statement)
    return source


def _hash(value: Any) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]
