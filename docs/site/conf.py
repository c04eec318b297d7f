"""Sphinx's settings. `python -m docs.site` gathers the pages and runs it."""

project = html_title = "autotape"
extensions = ["myst_parser"]
myst_enable_extensions = ["colon_fence"]
myst_heading_anchors = 6
smartquotes = False
nitpicky = True
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_static_path = ["static"]
html_css_files = ["site.css"]
html_copy_source = False
html_show_copyright = False
