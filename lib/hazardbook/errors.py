"""The ways in which a run ends early."""


class _SaysItAll(Exception):
    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [str(self)]


class BadInput(_SaysItAll):
    """Something that the user gave cannot be used. The message is one line that says why."""


class CompileError(BadInput):
    """The one kind of bad input whose message, the compiler's, takes more than a line."""


class RunFailed(_SaysItAll):
    """Code failed, or the GPU is unwell. This is never recorded as an observation."""


class CouldNotCheck(Exception):
    """An instrument cannot work here, which is not the same as finding nothing."""
