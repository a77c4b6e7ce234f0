"""torchvision's detectors, and lists in scripted models, through PyTorch's export to ONNX."""

from collections import OrderedDict

import numpy as np
import pytest
import torch
from torch import nn
from torchvision.models import detection
from torchvision.models.detection.backbone_utils import BackboneWithFPN

import tegula

onnxruntime = pytest.importorskip("onnxruntime")

pytestmark = pytest.mark.filterwarnings("ignore")  # The exporter warns of each size that it reads.

SIDES = {"min_size": 96, "max_size": 160}
TWO_STAGES = {**SIDES, "rpn_post_nms_top_n_test": 30, "box_detections_per_img": 6}
ONE_STAGE = {"topk_candidates": 40, "detections_per_img": 10, "score_thresh": 0.01}


def pyramid():
    stages = OrderedDict(
        (str(level), nn.Sequential(nn.Conv2d(features, 8, 3, stride, 1), nn.ReLU()))
        for level, (features, stride) in enumerate([(3, 4), (8, 2), (8, 2), (8, 2)])
    )
    return BackboneWithFPN(nn.Sequential(stages), {name: name for name in stages}, [8] * 4, 32)


DETECTORS = {
    "faster": lambda: detection.FasterRCNN(pyramid(), 4, **TWO_STAGES),
    "mask": lambda: detection.MaskRCNN(pyramid(), 4, **TWO_STAGES),
    "keypoint": lambda: detection.KeypointRCNN(pyramid(), 2, num_keypoints=3, **TWO_STAGES),
    "retinanet": lambda: detection.RetinaNet(pyramid(), 4, **SIDES, **ONE_STAGE),
    "fcos": lambda: detection.FCOS(pyramid(), 4, **SIDES, **ONE_STAGE),
    "ssd": lambda: detection.ssd300_vgg16(weights_backbone=None, num_classes=4, **ONE_STAGE),
    "ssdlite": lambda: detection.ssdlite320_mobilenet_v3_large(
        weights_backbone=None, num_classes=4, **ONE_STAGE
    ),
}


def untrained(name):
    """With weights and statistics that keep its signals alive, so that no two scores tie."""
    model = DETECTORS[name]().eval()
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
        if isinstance(layer, nn.BatchNorm2d):
            layer.train()
            layer.momentum, layer.eps = 1.0, 0.1
    with torch.no_grad():
        model(list(torch.rand(4, 3, 64, 64)))
    return model.eval()


def export(folder, model, arguments, dynamic):
    """Gives the module, and a function that runs the same file in ONNX Runtime."""
    path = str(folder / "model.onnx")
    options = {"input_names": list(dynamic), "dynamic_axes": dynamic, "opset_version": 17}
    torch.onnx.export(model, arguments, path, dynamo=False, **options)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, settings)
    return tegula.compile(path, threads=1), lambda **inputs: session.run(None, inputs)


def assert_close(results, expected, tolerance=1e-3):
    for result, wanted in zip(results, expected, strict=True):
        assert result.shape == wanted.shape
        np.testing.assert_allclose(result, wanted, rtol=1e-3, atol=tolerance)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[] if name == "faster" else pytest.mark.long) for name in DETECTORS],
)
def test_a_detector_at_several_sizes(tmp_path, name):
    model = untrained(name)
    images = [torch.rand(3, *sides) for sides in [(100, 130), (141, 90), (50, 160)]]
    module, peer = export(tmp_path, model, (images[:1],), {"image": {1: "height", 2: "width"}})
    for image in images:
        results = module(image.numpy())
        assert len(results[0]) > 1
        with torch.no_grad():
            (found,) = model([image])
        assert_close(results, [tensor.numpy() for tensor in found.values()])

        # On SSDlite ONNX Runtime is 0.03 from what float64 gives, and PyTorch within 0.001.
        assert_close(results, peer(image=image.numpy()), 0.1 if name == "ssdlite" else 1e-3)


@pytest.mark.long
@pytest.mark.parametrize("name", ["mask", "keypoint"])
def test_an_image_with_nothing_in_it(tmp_path, name):
    model = untrained(name)
    image = torch.rand(3, 100, 130)
    model.roi_heads.score_thresh = 0.999
    module, peer = export(tmp_path, model, ([image],), {"image": {1: "height", 2: "width"}})
    expected = peer(image=image.numpy())
    assert len(expected[0]) == 0
    assert_close(module(image.numpy()), expected)


class Collector(nn.Module):
    def forward(self, x):
        prefixes: list[torch.Tensor] = []
        sums: list[torch.Tensor] = []
        rows = x.unbind(0)
        for number in range(x.size(0)):
            sums.append(rows[number].sum())
            if bool(rows[number][0] > 0):
                prefixes.append(x[: number + 1] * 2)
        prefixes.insert(0, x)
        return torch.cat(prefixes), torch.stack(sums), prefixes[-1]


def test_lists_in_a_scripted_model(tmp_path):
    model = Collector()
    module, _ = export(tmp_path, torch.jit.script(model), (torch.randn(4, 3),), {"x": {0: "n"}})
    for x in (torch.randn(9, 3), -torch.ones(1, 3)):
        assert_close(module(x.numpy()), [tensor.numpy() for tensor in model(x)])
