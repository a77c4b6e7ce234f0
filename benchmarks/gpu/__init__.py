"""The check for a machine with a real GPU. docs/gpus.md tells how to use it."""
