"""Protocols: the classes, references and queries of each run, as row indices."""
