"""The compiled extension, which is optional at install."""

import importlib
from types import ModuleType

from syscost.errors import SyscostError

REMEDY = "Install a C compiler and Python's headers on Linux, then reinstall syscost."


def find_extension() -> ModuleType | None:
    try:
        return importlib.import_module("syscost._kernels")
    except ImportError:
        return None


def require_extension() -> ModuleType:
    extension = find_extension()
    if extension is None:
        raise SyscostError(
            f"The C kernels are not built, so syscost can only replay recorded runs. {REMEDY}"
        )
    return extension
