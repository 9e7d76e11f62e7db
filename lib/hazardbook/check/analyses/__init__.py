"""What the rules share: facts about a kernel, worked out from `check.ir`."""
