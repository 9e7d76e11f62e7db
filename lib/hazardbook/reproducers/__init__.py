"""From an error of `check` to a command that shows it, and from there to a script for an issue."""
