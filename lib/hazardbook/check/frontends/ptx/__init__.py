"""The front end for PTX."""

from hazardbook.check.parser import Function, Module, parse

__all__ = ["Function", "Module", "parse"]
