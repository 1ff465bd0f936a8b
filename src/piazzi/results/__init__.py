"""`Fit` and `Fits`: thin fronts over inference, presentation and storage."""
