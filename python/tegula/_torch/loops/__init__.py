"""A Python `for` over a dynamic size becomes a loop, where PyTorch would fix the size to unroll it.

syntax     rewrites such a statement, once ../rewriting has found it
sequences  what the statement runs over: ranges and rows of tensors, of a dynamic length
turns      traces one turn that stands for all, and checks that it does
effects    what those checks watch
markers    the two ops between which that turn lies in the graph
counted    writes it as the body of a `while`
"""
