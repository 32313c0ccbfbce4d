"""Imports a user's code, and reports its errors."""
