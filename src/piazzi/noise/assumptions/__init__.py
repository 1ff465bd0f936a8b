"""Whether the errors are what least squares takes them for: free of outliers, of one size, and independent.

Each check needs both a rare statistic and an effect that matters, and its finding says how large that effect is.
Arrays are (curves, rows), and all is worked out on the tangent plane.
"""
