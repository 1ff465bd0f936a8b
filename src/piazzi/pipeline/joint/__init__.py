"""One fit to several groups, with some parameters in common."""
