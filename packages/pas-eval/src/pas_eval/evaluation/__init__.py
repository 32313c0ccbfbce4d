"""Scores with their intervals, comparisons and records."""
