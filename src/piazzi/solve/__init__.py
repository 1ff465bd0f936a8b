"""From a model and its rows to a solution."""
