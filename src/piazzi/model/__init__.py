"""What is fitted: how the model is evaluated, its parameters, and the problem that they make with the rows."""
