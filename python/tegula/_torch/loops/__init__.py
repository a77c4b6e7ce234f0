"""A Python `for` over a dynamic size becomes a loop, where PyTorch would fix the size to unroll it.

search     finds such a statement as it is about to fix a size, and starts the trace again
syntax     rewrites its function
sequences  what the statement runs over: ranges and rows of tensors, of a dynamic length
turns      traces one turn that stands for all, and checks that it does
markers    the two ops between which that turn lies in the graph
counted    writes it as the body of a `while`
"""
