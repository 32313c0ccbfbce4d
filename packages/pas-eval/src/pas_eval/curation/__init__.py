"""What to label or correct next: `suggest`, `discover` and `audit`."""
