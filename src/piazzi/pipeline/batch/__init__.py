"""Many curves, fitted apart and side by side."""
