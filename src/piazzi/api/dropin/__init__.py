"""Drop-ins with the signatures and conventions of SciPy and NumPy."""
