"""The entry points of the library."""
