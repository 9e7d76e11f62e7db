"""Which launches a kernel is checked with: those that were read, recorded or stated.

`usages.py` puts the three together. `run` shares the syntax and the types of arguments.
"""
