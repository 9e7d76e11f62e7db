"""The front end for PTX."""

from hazardbook.check.frontends.ptx.calls import lower
from hazardbook.check.frontends.ptx.syntax import Function, Module, parse

__all__ = ["Function", "Module", "lower", "parse"]
