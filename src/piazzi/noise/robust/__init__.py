"""Fits that outliers cannot spoil: absolute, quantile, Huber and bisquare losses, and Student's t."""
