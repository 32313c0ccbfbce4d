"""The process: its device, its peers under `torchrun`, and its progress display."""
