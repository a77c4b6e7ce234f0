"""Models that use `torch.distributed`.

A trace is one rank's: it has that rank's weights, offsets and branches. There are three ways on.

- Under mpiexec, each process compiles its own trace, and the modules exchange over MPI.
- Under another launcher it does too, but its module leaves the collectives to the process group.
- One process can compile for all. It traces each rank, and merges the traces into one program.

launch    which of the first two ways it is
groups    from a process group to its ranks and its siblings; a trace as another rank
in_place  `dist.broadcast` and its like are traced as functional collectives
dtensors  a DTensor is its shard to the trace, and a DTensor again to the model and its caller
cuts      the dynamic sizes that not all ranks can serve
common    the third way, with the graphs made one by `ranks`, and results placed by `likeness`
"""
