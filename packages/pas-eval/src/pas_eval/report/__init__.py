"""Formats results as tables, files and the HTML report."""
