"""Compiled loops: run a tape over blocks of rows, and fold the results into small summaries."""
