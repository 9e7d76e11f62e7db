"""Hearing of a program's driver calls, and writing them as a log of events."""
