"""torchvision's ops, and its detectors under torch.compile."""

import pytest
import torch
from torchvision import ops
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone
from torchvision.ops import batched_nms

import tegula
from comparing import Lambda, check, compile_

LONG = pytest.mark.long


def boxes_in(count, size):
    """Some reach beyond the image."""
    corners = torch.rand(count, 2) * size - size / 8
    return torch.cat([corners, corners + torch.rand(count, 2) * size / 2 + 0.1], 1)


def test_suppression():
    def suppress(boxes, scores, classes):
        confident = scores > 0.3
        return (
            boxes[ops.nms(boxes, scores, 0.4)],
            batched_nms(boxes, scores, classes, 0.2),
            ops.batched_nms(boxes[confident], scores[confident], classes[confident], 0.5)[:10],
        )

    calls = [
        (boxes_in(count, 40) + 5, torch.randperm(count) / count, torch.randint(3, (count,)))
        for count in (30, 1200, 1, 0)
    ]
    check(Lambda(suppress), *calls, dynamic=dict.fromkeys(range(3), ("boxes",)))


def pools(x, regions):
    return (
        ops.roi_align(x, regions, (2, 3), 0.5),
        ops.roi_align(x, regions, 2, 0.5, sampling_ratio=2, aligned=True),
        ops.roi_pool(x, regions, (3, 2), 0.5),
        ops.ps_roi_align(x, regions, (2, 3), 0.5),
        ops.ps_roi_align(x, regions, (3, 2), 0.5, sampling_ratio=2),
        ops.ps_roi_pool(x, regions, (2, 3), 0.5),
    )


def regions_of(images, height, width, count, dtype=torch.float32):
    """Every other one has whole corners, so that a bin's size may be whole too."""
    boxes = boxes_in(count, 2 * height)
    boxes[::2] = boxes[::2].floor() + torch.tensor([0, 0, 1, 1])
    regions = torch.cat([torch.randint(images, (count, 1)), boxes], 1)
    return torch.randn(images, 12, height, width, dtype=dtype), regions.to(dtype)


@pytest.mark.parametrize("dtype", [torch.float32, pytest.param(torch.float64, marks=LONG)])
def test_pools_of_regions(dtype):
    calls = [regions_of(*sizes, dtype) for sizes in [(2, 9, 11, 5), (3, 20, 14, 200), (1, 4, 4, 0)]]
    dynamic = {0: ("images", None, "height", "width"), 1: ("regions",)}
    compiled = check(Lambda(pools), *calls, dynamic=dynamic)

    x, regions = calls[0]
    regions[3, 0] = 2
    with pytest.raises(tegula.Error):
        compiled(x, regions)


def test_deformed_convolution():
    plain = ops.DeformConv2d(4, 3, 3, padding=1, bias=False)
    grouped = ops.DeformConv2d(4, 6, (3, 2), (2, 1), (1, 2), (1, 2), groups=2)
    shifts = torch.nn.Conv2d(4, 18, 1)
    both = torch.nn.Conv2d(4, 36, (3, 2), (2, 1), (1, 2), (1, 2))

    def convolve(x):
        offsets, mask = both(x).split([24, 12], 1)
        return plain(x, shifts(x) * 3), grouped(x, offsets * 3, mask.sigmoid())

    calls = [(torch.randn(shape),) for shape in [(2, 4, 7, 9), (3, 4, 10, 6)]]
    check(Lambda(convolve), *calls, dynamic={0: ("batch", None, "height", "width")})


@pytest.mark.parametrize("pool", [ops.roi_align, ops.ps_roi_align])
def test_the_samples_of_regions_are_never_all_held(pool):
    x, regions = torch.zeros(1, 245, 50, 50), torch.zeros(1000, 5)
    compiled = compile_(pool, x, regions, 7, 1.0, 2)
    assert compiled.inspect()["functions"][0]["transient_bytes"] < 1000 * 245 * 7 * 7 * 4 / 4


def pyramid(**options):
    return resnet_fpn_backbone(backbone_name="resnet18", weights=None, **options)


SIZES = {"num_classes": 3, "min_size": 64, "max_size": 96}
PROPOSALS = {"rpn_post_nms_top_n_test": 12, "box_detections_per_img": 5, **SIZES}
DENSE = {"score_thresh": 0.0, "detections_per_img": 5, "topk_candidates": 20}
DETECTORS = {
    "faster_rcnn": lambda: detection.FasterRCNN(pyramid(), **PROPOSALS),
    "mask_rcnn": lambda: detection.MaskRCNN(pyramid(), **PROPOSALS),
    "keypoint_rcnn": lambda: detection.KeypointRCNN(pyramid(), num_keypoints=2, **PROPOSALS),
    "retinanet": lambda: detection.RetinaNet(pyramid(), **SIZES, **DENSE),
    "fcos": lambda: detection.FCOS(pyramid(), **SIZES, **DENSE),
    "ssd": lambda: detection.ssd300_vgg16(weights_backbone=None, num_classes=3, **DENSE),
    "ssdlite": lambda: detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=3, **DENSE
    ),
}


def with_live_norms(model):
    """Fresh batch norms let the signal die out, and then all scores are equal."""
    for norm in model.modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            norm.momentum = 1.0
    model.backbone.train()(torch.randn(2, 3, 320, 320))
    return model.eval()


@torch.no_grad()
def check_detector(model, *sizes):
    torch.compiler.reset()
    fast = torch.compile(model, backend="tegula", options={"threads": 1})
    for size in sizes:
        images = [torch.rand(3, *size)]
        expected = model(images)
        assert len(expected[0]["boxes"])
        torch.testing.assert_close(fast(images), expected, atol=1e-2, rtol=1e-3)


@LONG
@pytest.mark.parametrize("name", DETECTORS)
def test_detector(name):
    check_detector(with_live_norms(DETECTORS[name]()), (64, 80))


@LONG
def test_detector_at_a_second_size():
    model = with_live_norms(DETECTORS["retinanet"]())
    model.transform.forward = torch.compiler.disable(model.transform.forward)
    check_detector(model, (64, 80), (100, 70))
