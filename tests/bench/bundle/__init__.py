"""What the `run` of a GPU bundle does. It uses only the standard library: docs/gpu-bundle.md."""
