"""The machine, the compiler, and the rig that trials import."""
