"""A fit as people see it: text, plots and pages."""
