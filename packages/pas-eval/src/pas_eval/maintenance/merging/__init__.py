"""The steps of `merge_stores`."""
