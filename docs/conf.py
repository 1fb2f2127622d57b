"""Sphinx's settings for ``make docs``."""

from xpml import __version__

project, release = "xpml", __version__
extensions = ["myst_parser", "sphinx.ext.autosummary", "sphinx.ext.napoleon"]
html_theme, html_show_copyright, html_show_sourcelink = "furo", False, False
default_role = "py:obj"
myst_heading_anchors = 3
templates_path = exclude_patterns = ["templates"]
autodoc_typehints = "none"
napoleon_google_docstring = napoleon_use_param = napoleon_use_rtype = False
napoleon_custom_sections = [("Attributes", "params_style")]
toc_object_entries_show_parents = "hide"
