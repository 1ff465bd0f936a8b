"""Symbolic regression: compose formulas by a best-first search over edits."""
