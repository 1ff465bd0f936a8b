"""What is assumed of the errors. Each noise model owns its loss, its scale, its checks and its new readings."""
