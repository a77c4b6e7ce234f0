"""torchvision's `nms` and `batched_nms`, traced for any number of boxes.

The first is traced as if it kept at least two. The second branches on the number of boxes and loops
over their classes, so an op of our own, which is never run, stands in for it.
"""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any
from unittest import mock

import torch
from torch._library.fake_impl import FakeImplCtx

torch.library.define(
    "tegula::batched_nms",
    "(Tensor boxes, Tensor scores, Tensor classes, float threshold) -> Tensor",
)


def _result(boxes: torch.Tensor, *_: Any) -> torch.Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


torch.library.register_fake("tegula::batched_nms", _result)


def _stand_in(boxes: Any, scores: Any, idxs: Any, iou_threshold: float) -> Any:
    return torch.ops.tegula.batched_nms(boxes, scores, idxs, iou_threshold)


@contextlib.contextmanager
def for_any_boxes() -> Iterator[None]:
    """It is the function's code that is replaced, as models import the function by its name."""
    function = getattr(sys.modules.get("torchvision.ops.boxes"), "batched_nms", _stand_in)
    code, function.__code__ = function.__code__, _stand_in.__code__
    try:
        with mock.patch.object(FakeImplCtx, "create_unbacked_symint", FakeImplCtx.new_dynamic_size):
            yield
    finally:
        function.__code__ = code
