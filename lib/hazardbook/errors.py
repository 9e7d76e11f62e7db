"""The exceptions that end a command with a message for the user, and not with a traceback."""


class _ErrorWithoutTraceback(Exception):
    """An error whose message is all that the user needs to see."""

    def _render_traceback_(self) -> list[str]:
        """IPython shows this in place of a traceback."""
        return [str(self)]


class BadInput(_ErrorWithoutTraceback):
    """Something that the user gave cannot be used. The message is one line that says why."""


class CompileError(BadInput):
    """The user's code does not compile. The message is the compiler's, and may be many lines."""


class RunFailed(_ErrorWithoutTraceback):
    """A notebook or a trial failed, or the GPU is unusable. It is never stored as a result."""


class CouldNotCheck(Exception):
    """An instrument or a trial cannot do its job here. That is not the same as finding nothing.

    If a trial raises it, the trial's point is skipped.
    """
