"""Fingerprints of code, by which a change to it is noticed."""

import ast
import functools
import importlib.util
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from experiments.core import fingerprints

PACKAGE = Path(__file__).parents[1]
_OURS = f"{PACKAGE.name}."
_LIBRARIES = (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
_loaded: dict[str, tuple[object, bytes]] = {}


class _Outline(NamedTuple):
    text: str  # a fingerprint of the code with its docstrings
    code: str  # and one without them
    imports: list[str]


@functools.cache
def of_packages() -> str:
    """Of every byte of our own code."""
    files = sorted(PACKAGE.rglob("*.py"))
    return fingerprints.of_bytes(b"\0".join(file.read_bytes() for file in files))


def of_modules(names: Iterable[str]) -> str:
    """Of these modules and all that they import, ours and the user's, but no installed library.

    Comments, docstrings and layout do not count. No module is imported to find out.
    """
    names = list(names)
    users = _reached(names, _follows(names))
    imported = (name for outline in users for name in outline.imports)
    ours = frozenset(name for name in (*names, *imported) if not _is_users(name))
    return fingerprints.of_value([_of_our_modules(ours), sorted(outline.code for outline in users)])


def of_users_modules(names: Iterable[str]) -> str:
    """As `of_modules`, without our modules and with docstrings. Runs store it, so it must never change."""
    names = list(names)
    return fingerprints.of_value(sorted(outline.text for outline in _reached(names, _follows(names))))


@functools.cache
def _of_our_modules(names: frozenset[str]) -> list[str]:
    """Without the package's own `__init__.py`, which leads to the whole API."""
    return sorted(outline.code for outline in _reached(names, lambda name: name.startswith(_OURS)))


def _is_users(name: str) -> bool:
    return name.partition(".")[0] != PACKAGE.name


def _follows(names: Sequence[str]) -> Callable[[str], bool]:
    """Whether an imported module is the user's: in a package of these, or not in an installed library."""
    named = {name.partition(".")[0] for name in names}

    def follows(name: str) -> bool:
        top = name.partition(".")[0]
        return _is_users(top) and (
            top in named or not any(str(place).startswith(_LIBRARIES) for place in _places(top))
        )

    return follows


def _reached(names: Iterable[str], follows: Callable[[str], bool]) -> list[_Outline]:
    waiting, seen, outlines = list(names), set(), []
    while waiting:
        if (name := waiting.pop()) not in seen and follows(name) and (file := file_of(name)):
            outlines.append(_outline(_source_as_loaded(name, file), name, file))
            waiting += outlines[-1].imports
        seen.add(name)
    return outlines


def _source_as_loaded(name: str, file: Path) -> bytes:
    """In a notebook, an edit to a module counts only once it is reloaded, which gives it a new spec."""
    spec = getattr(sys.modules.get(name), "__spec__", None)
    if spec is None or _loaded.get(name, (None,))[0] is not spec:
        _loaded[name] = spec, file.read_bytes()
    return _loaded[name][1]


def _places(top: str) -> list[Path]:
    """Where a top-level module or package is, without the ending `.py`."""
    if top == PACKAGE.name:
        return [PACKAGE]
    with suppress(ImportError, ValueError):
        if spec := importlib.util.find_spec(top):
            folders = spec.submodule_search_locations
            return [*map(Path, folders)] if folders else [Path(spec.origin or "").with_suffix("")]
    script = getattr(sys.modules.get(top), "__file__", None)
    return [Path(script).with_suffix("")] if script else []


def file_of(name: str) -> Path | None:
    """The source of a module, found without importing it or its packages."""
    top, *inner = name.split(".")
    stems = [os.path.join(place, *inner) for place in _places(top)]
    files = (file for stem in stems for file in (os.path.join(stem, "__init__.py"), f"{stem}.py"))
    return next(map(Path, filter(os.path.isfile, files)), None)


@functools.cache
def _outline(source: bytes, name: str, file: Path) -> _Outline:
    """Parsing a hundred modules takes a second, so their outlines are kept beside Python's bytecode."""
    key = fingerprints.of_value([fingerprints.of_bytes(source), name, _own_version()])
    kept = Path(importlib.util.cache_from_source(str(file))).with_suffix(".outline")
    with suppress(OSError, fingerprints.Damaged):
        if (stored := fingerprints.read_checked(str(kept)))[0] == key:
            return _Outline(*stored[1:])
    outline = _parsed(source, name, file.stem == "__init__")
    if name.startswith(_OURS):
        with suppress(OSError):
            fingerprints.write_checked(str(kept), [key, *outline])
    return outline


@functools.cache
def _own_version() -> str:
    return fingerprints.of_bytes(Path(__file__).read_bytes())


def _parsed(source: bytes, name: str, is_package: bool) -> _Outline:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # reported if it is ever imported
        return _Outline(fingerprints.of_bytes(source), fingerprints.of_bytes(source), [])
    text, package = ast.unparse(tree), name if is_package else name.rpartition(".")[0]
    for node in ast.walk(tree):
        if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef):
            node.body = [statement for statement in node.body if not _is_docstring(statement)]
        elif isinstance(node, ast.If) and name.startswith(_OURS) and _is_for_typing(node):
            node.body = []
    digests = [fingerprints.of_bytes(form.encode()) for form in (text, ast.dump(tree))]
    return _Outline(digests[0], digests[1], [*filter(None, [package, *_imports(tree, package)])])


def _is_docstring(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


def _is_for_typing(branch: ast.If) -> bool:
    return isinstance(branch.test, ast.Name) and branch.test.id == "TYPE_CHECKING"


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)  # any of them may be a module
