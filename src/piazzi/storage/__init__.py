"""Saved fits: versioned JSON, described in docs/saving.md."""
