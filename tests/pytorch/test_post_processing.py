"""The post-processing of transformers and torchvision takes a compiled model's results."""

import json

import numpy as np
import pytest
import torch
import torchvision
import transformers

import tegula
from comparing import compile_

pytestmark = pytest.mark.filterwarnings("error:.*NumPy's meaning")

SIZES = [(20, 30), (24, 16)]
EVERY_MASK = {"threshold": 0.0, "overlap_mask_area_threshold": 0.0, "target_sizes": SIZES}

# The shapes of the results that each processor reads, and its methods with their keywords.
DETECTION = {"logits": (2, 6, 4), "pred_boxes": (2, 6, 4)}
DETECT = {"post_process_object_detection": {"threshold": 0.3, "target_sizes": SIZES}}
SEGMENT = {"post_process_semantic_segmentation": {"target_sizes": SIZES}}
QUERIES = SEGMENT | {
    "post_process_instance_segmentation": EVERY_MASK,
    "post_process_panoptic_segmentation": EVERY_MASK | {"label_ids_to_fuse": set()},
}
BY_QUERY = {"class_queries_logits": (2, 6, 4), "masks_queries_logits": (2, 6, 8, 8)}
DEPTH = {"post_process_depth_estimation": {"target_sizes": SIZES}}
PROCESSORS = {
    "Detr": (DETECTION | {"pred_masks": (2, 6, 8, 8)}, DETECT | QUERIES),
    "ConditionalDetr": (DETECTION, DETECT),
    "DeformableDetr": (DETECTION, DETECT),
    "RTDetr": (DETECTION, DETECT),
    "Yolos": (DETECTION, DETECT),
    "OwlViT": (DETECTION, DETECT),
    "Owlv2": (DETECTION, DETECT),
    "GroundingDino": (DETECTION, DETECT),
    "MaskFormer": (BY_QUERY, QUERIES),
    "Mask2Former": (BY_QUERY, QUERIES),
    "Segformer": ({"logits": (2, 6, 8, 8)}, SEGMENT),
    "Beit": ({"logits": (2, 6, 8, 8)}, SEGMENT),
    "DPT": ({"logits": (2, 6, 8, 8), "predicted_depth": (2, 6, 4)}, SEGMENT | DEPTH),
    "DepthPro": ({"predicted_depth": (2, 6, 4), "field_of_view": (2,)}, DEPTH),
    "GLPN": ({"predicted_depth": (2, 6, 4)}, DEPTH),
}


@pytest.fixture(scope="module")
def as_result():
    """Has a compiled model give these values."""
    module = compile_(torch.neg, torch.ones(9), dynamic={0: ("n",)})
    return lambda tensor: module(-tensor.flatten()).reshape(tensor.shape)


def assert_same(ours, theirs, tolerance=1e-5):
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(theirs, tuple | list):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair, tolerance)
    elif isinstance(theirs, torch.Tensor | float):
        ours = ours.cpu() if isinstance(ours, np.ndarray) else ours
        torch.testing.assert_close(ours, theirs, rtol=tolerance, atol=tolerance)
    else:
        assert ours == theirs


@pytest.mark.parametrize("name", PROCESSORS)
def test_image_processors(as_result, name):
    shapes, methods = PROCESSORS[name]
    processor = getattr(transformers, f"{name}ImageProcessor")()
    tensors = {field: 2 * torch.randn(shape) for field, shape in shapes.items()}
    for method, keywords in methods.items():
        ours = tegula.Record({field: as_result(tensor) for field, tensor in tensors.items()})
        theirs = tegula.Record({field: tensor.clone() for field, tensor in tensors.items()})
        process = getattr(processor, method)
        assert_same(process(ours, **keywords), process(theirs, **keywords))


def test_sams_masks(as_result):
    processor, masks = transformers.SamImageProcessor(), torch.randn(2, 1, 3, 8, 8)
    keywords = {"original_sizes": SIZES, "reshaped_input_sizes": SIZES}
    keywords["pad_size"] = {"height": 32, "width": 32}
    ours = processor.post_process_masks(list(as_result(masks)), **keywords)
    assert_same(ours, processor.post_process_masks(masks, **keywords))
    assert_same(processor.post_process_masks(as_result(masks), **keywords), ours)


def test_ctc_decoding(as_result, tmp_path):
    letters = ["<pad>", "<s>", "</s>", "<unk>", "|", "A", "B", "C"]
    (tmp_path / "vocab.json").write_text(json.dumps({x: i for i, x in enumerate(letters)}))
    decode = transformers.Wav2Vec2CTCTokenizer(tmp_path / "vocab.json").batch_decode
    logits = torch.randn(2, 30, len(letters))
    result, expected = as_result(logits), decode(logits.argmax(-1))
    for ids in (torch.argmax(result, dim=-1), result.argmax(dim=-1), np.argmax(result, axis=-1)):
        assert decode(ids) == expected


@pytest.mark.parametrize(
    "process",
    [
        lambda boxes, scores: torchvision.ops.nms(boxes, scores, 0.3),
        lambda boxes, scores: torchvision.ops.batched_nms(boxes, scores, scores > 0.5, 0.3),
        lambda boxes, scores: torchvision.ops.box_iou(boxes, boxes),
        lambda boxes, scores: torchvision.ops.box_area(boxes),
        lambda boxes, scores: torchvision.ops.box_convert(boxes, "xyxy", "cxcywh"),
        lambda boxes, scores: torchvision.ops.clip_boxes_to_image(boxes, (9, 9)),
        lambda boxes, scores: torchvision.ops.remove_small_boxes(boxes, 5),
        lambda boxes, scores: torchvision.ops.masks_to_boxes(boxes[None] > 8),
        lambda boxes, scores: torchvision.utils.make_grid(boxes[:, None, None], normalize=True),
        lambda boxes, scores: torchvision.transforms.functional.resize(boxes[None], [3, 3]),
        lambda boxes, scores: torchvision.utils.draw_segmentation_masks(
            torch.zeros(3, 7, 4, dtype=torch.uint8), boxes > 8, colors="red"
        ),
        lambda boxes, scores: torchvision.utils.draw_bounding_boxes(
            torch.zeros(3, 20, 20, dtype=torch.uint8), boxes, colors="red"
        ),
    ],
)
def test_torchvision(as_result, process):
    boxes, scores = (10 * torch.rand(7, 2, 2)).cumsum(1).flatten(1), torch.rand(7)
    assert_same(process(as_result(boxes), as_result(scores)), process(boxes, scores))


@pytest.mark.long
@pytest.mark.parametrize("tensors", [False, True])
def test_a_whole_detr(tensors):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(
        backbone_config=backbone,
        backbone=None,
        use_timm_backbone=False,
        use_pretrained_backbone=False,
        d_model=128,
        num_queries=5,
        init_std=0.2,
        **sizes,
    )
    model, images = transformers.DetrForSegmentation(config).eval(), torch.randn(2, 3, 64, 64)
    ours = compile_(model, images, tensors=tensors)(images)
    with torch.no_grad():
        theirs = model(images)

    processor = transformers.DetrImageProcessor()
    for method, keywords in PROCESSORS["Detr"][1].items():
        process = getattr(processor, method)
        assert_same(process(ours, **keywords), process(theirs, **keywords), 1e-3)
