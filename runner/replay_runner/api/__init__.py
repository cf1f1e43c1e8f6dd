"""The public Python API. Users import its names from `replay_runner`."""
