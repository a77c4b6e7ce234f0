"""Some statements would tie a trace to the example's sizes, and Python cannot overload them.

So a function that has one is compiled anew from its source, and takes the old one's place while the
model is traced. Where the sizes are fixed, the new statement does just what the old one did.

search             finds such a statement as it asks about a size, and starts the trace again
sources            a function's syntax, and code for it once that is changed
aliases            checks that no write would tell the new statement from the old
pad_syntax, pads   an `if` that pads or trims only where that is needed
numbers            `int(size)` and `len(tensor)`
../loops           a `for` over a dynamic size
"""
