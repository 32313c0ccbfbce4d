"""Catalogs: one file that names photos as base or novel classes, or as unknown."""
