"""Views of a result: text, tables, plots, a page, and files for other programs."""
