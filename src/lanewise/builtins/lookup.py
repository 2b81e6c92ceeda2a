"""Look up built-ins by name. Importing this module registers those of every module in the package."""

import importlib
import os
import pkgutil

from lanewise.builtins.registry import BuiltinCall, OpenClType, find_builtin

__all__ = ["BuiltinCall", "OpenClType", "find_builtin"]

for _module in pkgutil.iter_modules([os.path.dirname(__file__)]):
    importlib.import_module(f"{__package__}.{_module.name}")
