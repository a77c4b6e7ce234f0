"""Turns the graph of a whole model into that of one of several processes.

A product with a weight can be shared in two ways. *Colwise*, each process computes some of the
outputs. *Rowwise*, each reads some of the inputs, and the results are summed. One of each in a row
need only that sum, if what lies between them keeps the parts apart, as attention does its heads.

The model's code is not changed, and the plan is not trusted. A value that cannot be computed in
parts is computed whole, and a reader that wants a part of it takes that. So any plan gives the
right result, and a poor one only costs time.

cuts       which elements of a tensor a process holds
plan       how transformers' plan wants each weight shared
operands   which parts of its operands an op needs for a part of its result
choosing   the cut of each value, from the last to the first
rewriting  the graph with the shapes of the parts, and with the exchanges
exchanges  the ops that this adds
"""
