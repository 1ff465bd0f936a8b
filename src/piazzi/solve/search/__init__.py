"""The global search that makes starting values unnecessary."""
