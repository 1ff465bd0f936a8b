"""From options and data to a solution and its verdict: for one fit, a stream, a batch or a joint fit."""
