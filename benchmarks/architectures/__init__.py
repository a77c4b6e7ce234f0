"""Compiles small versions of well-known architectures with dynamic sizes: docs/architectures.md.

entry      what the sweep knows of one architecture
of_*       the lists, by library
trial      one architecture, compiled and held against eager PyTorch
__main__   each trial in a process of its own, and the report
"""
