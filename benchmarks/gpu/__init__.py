"""The check for a machine with a real GPU. docs/gpu-testing.md tells how to use it.

`bundle` and `compiling` make the bundle. Every other file goes into it, and so needs only NumPy and
ml_dtypes. There, `check` starts a `Campaign`, which has `workers` do `tasks` and fills a `Report`.
"""
