"""What `torch.ao.quantization` makes in eager and FX mode, none of which `torch.export` can trace.

values     a quantized tensor as plain codes with their scale, and the pt2e ops that convert it
packed     the model's packed weights, as buffers
tensors    follows which traced tensors are codes, and has each call on them done by
ops        the table of what each does, with `layers` for those that have packed weights
"""
