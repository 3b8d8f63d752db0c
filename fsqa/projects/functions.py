"""A user's Python function: finding it, fingerprinting its code, and sending it to a worker."""

import ast
import base64
import dis
import importlib
import inspect
import sys
import sysconfig
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib.machinery import PathFinder
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle

from fsqa import folders
from fsqa.data.examples import digest
from fsqa.errors import InputError, describe, suggest

_LIBRARIES = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_CONSTANTS = (bool, int, float, str, bytes, type(None))


@dataclass(frozen=True)
class Function:
    name: str
    call: Callable[..., Any]
    # A digest of its code.
    version: str
    # For one that a study names: that name, where its imports start, and the files that they reach.
    reference: str | None = None
    folder: Path | None = None
    files: tuple[Path, ...] = ()

    @classmethod
    def named(cls, reference: str, root: Path) -> Function:
        """From FILE.py:NAME or MODULE:NAME."""
        place, _, name = reference.rpartition(":")
        if not place or not name.isidentifier():
            raise InputError(f"function: expected FILE.py:NAME or MODULE:NAME, not {reference!r}")
        is_file, path = place.endswith(".py"), root / Path(place).expanduser()
        folder = path.parent if is_file else root
        here = folders.locate(folder)
        if is_file and not (here / path.name).is_file():
            raise InputError(f"function: no such file: {path}")
        try:
            files = _source_files(
                here, [here / path.name] if is_file else _module_files(here, place)
            )
            with importing_from(here):
                module = _load(here / path.name if is_file else place, here, files)
        except (Exception, SystemExit) as error:
            cause = f"it exits ({error})" if isinstance(error, SystemExit) else describe(error)
            raise InputError(
                f"function: {place} cannot be imported: {cause}. Code that should run only as a "
                'script goes under `if __name__ == "__main__":`'
            ) from None
        if not callable(call := getattr(module, name, None)):
            known = (key for key, value in vars(module).items() if inspect.isfunction(value))
            raise InputError(f"function: {place} has no function {name!r}; {suggest(name, known)}")
        version = digest([name, [*map(_source, files)] or _code_of(call, set())])
        return cls(name, _checked(call, name), version, reference, folder, tuple(files))

    @classmethod
    def given(cls, call: Callable[..., Any]) -> Function:
        name = getattr(getattr(call, "func", call), "__name__", type(call).__name__)
        return cls(name, _checked(call, name), digest(_code_of(call, set())))

    def packed(self) -> str | None:
        """For a worker, unless it can find the function by its name."""
        if self.reference:
            return None
        try:
            pickled = cloudpickle.dumps((sys.path, cloudpickle.dumps(self)))
        except Exception as error:
            raise InputError(
                f"function: {self.name} cannot be sent to other workers ({describe(error)}); "
                "put it in a file, and name it as FILE.py:NAME"
            ) from None
        return base64.b64encode(pickled).decode()

    @staticmethod
    def unpacked(packed: str) -> Function:
        path, pickled = cloudpickle.loads(base64.b64decode(packed))
        sys.path += [entry for entry in path if entry not in sys.path]
        return cloudpickle.loads(pickled)


@contextmanager
def importing_from(folder: Path | None) -> Iterator[None]:
    added = [str(folders.locate(folder))] if folder else []
    sys.path[:0] = added
    try:
        yield
    finally:
        for entry in added:
            with suppress(ValueError):
                sys.path.remove(entry)


def _checked(call: Callable[..., Any], name: str) -> Callable[..., Any]:
    try:
        inspect.signature(call).bind({}, print)
    except TypeError:
        raise InputError(
            f"function: it is called as {name}(params, report); have it take both"
        ) from None
    return call


def _load(source: Path | str, folder: Path, files: list[Path]) -> ModuleType:
    """Afresh, so that what runs is what was fingerprinted, and no namesake from another folder."""
    for file in (file for file in files if file.is_relative_to(folder)):
        name = ".".join(file.relative_to(folder).with_suffix("").parts).removesuffix(".__init__")
        loaded = getattr(sys.modules.get(name), "__file__", None)
        if loaded and name != "__main__" and not loaded.startswith(_LIBRARIES):
            del sys.modules[name]
    importlib.invalidate_caches()
    if isinstance(source, str):
        return importlib.import_module(source)
    module = ModuleType(source.stem)
    module.__file__ = str(source)
    sys.modules.setdefault(source.stem, module)
    exec(compile(source.read_bytes(), source, "exec"), vars(module))
    return module


def _module_files(folder: Path, name: str) -> list[Path]:
    """The files inside the folder that importing a dotted name would run."""
    files, path = [], [str(folder)]
    for part in name.split("."):
        if not (spec := PathFinder.find_spec(part, path)):
            break
        files += [Path(spec.origin)] if str(spec.origin).endswith(".py") and spec.origin else []
        path = [str(Path(path[0], part))]
    return files


def _source_files(folder: Path, first: list[Path]) -> list[Path]:
    """Those files, and whatever they import from the folder, however indirectly."""
    files = list(first)
    for file in files:
        for node in ast.walk(ast.parse(file.read_bytes(), file)):
            start, names = folder, []
            if isinstance(node, ast.Import):
                names = [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                start = file.parents[node.level - 1] if node.level else folder
                names = [f"{node.module or ''}.{alias.name}".lstrip(".") for alias in node.names]
            for found in (found for name in names for found in _module_files(start, name)):
                files += [] if found in files else [found]
    return files


def _code_of(value: Any, seen: set[int]) -> Any:
    """A callable's code, with that of the user's own functions and the constants that it names.

    A notebook has no file, and editing another of its cells should not end a study.
    """
    if isinstance(value, _CONSTANTS):
        return repr(value)
    if isinstance(value, tuple | frozenset):
        parts = [_code_of(item, seen) for item in value]
        return parts if isinstance(value, tuple) else sorted(map(repr, parts))
    if isinstance(value, CodeType):
        return [value.co_code.hex(), value.co_names, _code_of(value.co_consts, seen)]
    if id(value) in seen:
        return None
    seen.add(id(value))
    if isinstance(value, dict):  # It may be state, so only the functions in it count.
        return [_code_of(item, seen) for item in value.values() if isinstance(item, FunctionType)]
    if isinstance(value, ModuleType):
        path = Path(getattr(value, "__file__", None) or "")
        is_own = path.suffix == ".py" and not str(path).startswith(
            (*_LIBRARIES, str(folders.PACKAGE))
        )
        return [*map(_source, _source_files(path.parent, [path]))] if is_own else None
    if not callable(value):
        return None
    if isinstance(value, partial):
        return _code_of((value.func, value.args, tuple(value.keywords.items())), seen)
    if inspect.ismethod(value):
        return _code_of((value.__func__, type(value.__self__)), seen)
    if not isinstance(value := inspect.unwrap(value), FunctionType):
        kinds = (value if isinstance(value, type) else type(value)).__mro__
        own = (vars(kind) for kind in kinds if not _is_from_library(kind))
        members = (v for names in own for k, v in names.items() if callable(v) or k[0] != "_")
        return _code_of(tuple(members), seen)
    if (code := value.__code__).co_filename.startswith(_LIBRARIES):
        return value.__qualname__
    steps = list(_instructions(code))
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    named = {s.argval: value.__globals__.get(s.argval) for s in steps if s.opname == "LOAD_GLOBAL"}
    for name, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
        with suppress(ValueError):  # It has no value yet.
            named[name] = cell.cell_contents
    read = tuple(_frozen(v) if k.isupper() else v for k, v in named.items() if k not in written)
    return _code_of((code, value.__defaults__, _frozen(value.__kwdefaults__), read), seen)


def _frozen(value: Any) -> Any:
    """A constant's lists and dicts as tuples, whose contents count."""
    items = value.items() if isinstance(value, dict) else value
    return tuple(map(_frozen, items)) if isinstance(value, dict | list | tuple) else value


def _is_from_library(kind: type) -> bool:
    file = getattr(sys.modules.get(kind.__module__), "__file__", None)
    return kind.__module__ != "__main__" and (kind is object or str(file).startswith(_LIBRARIES))


def _source(file: Path) -> str:
    """Less its comments and its layout."""
    return ast.unparse(ast.parse(file.read_bytes()))


def _instructions(code: CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _instructions(inner)
