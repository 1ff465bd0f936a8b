"""The evaluator of differential, implicit and convolved models, and a solver for each kind of stage."""
