"""From typed text and Python functions to expression graphs."""
