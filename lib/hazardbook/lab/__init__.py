"""What a notebook talks to: cases, sweeps, the worker, claims and figures."""
