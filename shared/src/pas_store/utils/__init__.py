"""Errors, atomic file writes, the table reader and other utilities shared by both packages."""
