"""The rules. Each file here declares one, as RULE."""

import pkgutil
from importlib import import_module

from hazardbook.check.rule import Rule

_found = (import_module(f"{__name__}.{each.name}").RULE for each in pkgutil.iter_modules(__path__))
RULES: dict[str, Rule] = {rule.id: rule for rule in _found}
