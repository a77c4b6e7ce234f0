"""What the kernel form shows of a model that is one attention layer."""

import re

from harness import tegula


def assert_fused_attention(model):
    """It is one kernel with a running softmax. Returns that kernel's text."""
    text = tegula("compile", model, "--compile-to=kernel", "-o", "-").stdout
    assert re.findall(r"tg\.launch @([a-z]+)", text) == ["attention"]
    assert re.search(r'tg\.schedule = "attention [^"]*running_keys=[1-9]', text)
    return text
