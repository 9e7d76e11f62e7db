"""Python runs this as a child process of a traced program starts. children.py says why.

The child may be any version of Python 3, with or without hazardbook's packages. If it cannot join
the trace, it leaves a note that says so, and runs as it would have.
"""

import json
import os
import sys

HERE = os.path.dirname(os.path.abspath(__file__))


def run_the_usual_sitecustomize() -> None:
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != HERE]
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", ours)


def join_the_trace() -> None:
    options = json.loads(os.environ.get("HAZARDBOOK_TRACE", "null"))
    if not options or not os.path.isdir(options[0]):  # the trace is over
        return
    packages = os.path.normpath(os.path.join(HERE, "..", "..", "..", ".."))
    try:
        sys.path.insert(0, packages)  # for the parent's own hazardbook, and for nothing else
        try:
            __import__("hazardbook")
        finally:
            sys.path.remove(packages)
        from hazardbook.streams.capture import children

        children.join(options)
    except Exception as error:
        with open(os.path.join(options[0], "untraced-" + str(os.getpid())), "wb") as note:
            note.write(os.fsencode(os.path.basename(sys.executable) + ": " + str(error)))


if __name__ == "sitecustomize":
    try:
        run_the_usual_sitecustomize()
    finally:
        join_the_trace()
