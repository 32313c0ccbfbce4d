"""Recipes: plain values, with no torch."""
