"""From labelled rows to batches on the device."""
