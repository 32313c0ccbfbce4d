"""Counts a classifier's correct predictions on a protocol's episodes."""
