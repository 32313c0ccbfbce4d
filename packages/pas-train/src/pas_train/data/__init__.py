"""Loads labelled images from a source, caches their pixels and divides them into splits."""
