"""Models of several lines, and those that are differential, implicit or complex: from their text to one `Model`."""
