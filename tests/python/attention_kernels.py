"""What the kernel form shows of a model that is one attention layer."""

import re

from harness import tegula


def assert_fused_attention(model):
    """It is one kernel that divides after its second product. Returns that kernel's text."""
    text = tegula("compile", model, "--compile-to=kernel", "-o", "-").stdout
    assert re.findall(r"tg\.launch @([a-z]+)", text) == ["attention"]
    assert re.search(r'tg\.schedule = "attention [^"]*defers_division', text)
    return text
