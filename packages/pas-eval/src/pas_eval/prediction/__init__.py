"""Predicts the classes of unlabelled images, with a confidence."""
