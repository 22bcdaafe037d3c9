"""Has the user's modules imported from a copy of them, in place of where they are now."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType


class CodeCopy:
    def __init__(self, folder: str, modules: Iterable[str]) -> None:
        self.folder = folder
        self._packages = {name.partition(".")[0] for name in modules}
        self._put_aside: dict[str, ModuleType] = {}

    def swap_modules(self) -> None:
        """Exchanges those that are imported with those that were put aside."""
        names = [name for name in sys.modules if name.partition(".")[0] in self._packages]
        imported = {name: sys.modules.pop(name) for name in names}
        sys.modules.update(self._put_aside)
        self._put_aside = imported


in_use: CodeCopy | None = None


def use(copy: CodeCopy | None) -> None:
    """None goes back to the user's own files."""
    global in_use
    if copy is in_use:
        return
    if in_use:
        sys.path[:] = [folder for folder in sys.path if folder != in_use.folder]
        in_use.swap_modules()
    if in_use := copy:
        sys.path.insert(0, in_use.folder)
        in_use.swap_modules()
    importlib.invalidate_caches()


@contextmanager
def using(copy: CodeCopy | None) -> Iterator[None]:
    """Afterwards all is as before, whichever copy a command chose within."""
    before = in_use
    use(copy)
    try:
        yield
    finally:
        use(before)
