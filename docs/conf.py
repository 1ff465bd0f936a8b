"""The manual as a site: `uv run sphinx-build docs site`."""

import piazzi

project, release, author = "Piazzi", piazzi.__version__, ""
extensions = ["myst_parser", "sphinx.ext.autodoc"]
myst_heading_anchors = 4
default_role = "literal"  # Docstrings mark code with single backticks.
smartquotes = False  # Docstrings quote values that are typed as they stand.
autodoc_default_options = {"members": True}
autodoc_member_order = "bysource"
python_maximum_signature_line_length = 80
html_theme, html_title, html_show_copyright = "furo", "Piazzi", False
