"""Trains one model, and resumes it."""
