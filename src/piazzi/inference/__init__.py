"""What follows from a solution: predictions, intervals, tests and the verdict."""
