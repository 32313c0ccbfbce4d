"""Loads users' classifiers, and adapts them to the `Classifier` interface."""
