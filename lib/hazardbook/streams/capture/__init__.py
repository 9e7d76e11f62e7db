"""Capture: hears a program's calls to the CUDA driver, and turns them into a log of `Call`s.

It has two halves. In the program's process, the *recorder* (the C code in `recorder/`) runs inside
each driver call, and writes `records` to a `ring`. `native` builds and starts it, `pools` tells it
of the memory pools' blocks, and `children` starts it in child processes. In the judge's process,
`decode` and its helpers turn those records into the log.
"""
