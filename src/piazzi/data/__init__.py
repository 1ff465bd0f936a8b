"""From files, frames and arrays to float64 columns."""
