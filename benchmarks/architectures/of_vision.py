"""The architectures of timm and torchvision, each as shallow as its constructor allows."""

import functools
from collections.abc import Callable
from typing import Any

import timm
from torchvision import models

from benchmarks.architectures.entry import SIZES, Architecture, Input, image, square


def _timm(name: str, side: int | None = None, **options: Any) -> Architecture:
    return _of_timm(name, functools.partial(timm.create_model, name), side, options)


def _timm_class(name: str, side: int | None = None, **options: Any) -> Architecture:
    """For a family whose named models have a fixed depth."""
    return _of_timm(name, getattr(timm.models, name), side, options)


def _of_timm(name: str, build: Any, side: int | None, options: dict[str, Any]) -> Architecture:
    """A model that is built for one size of image is given that `side`."""
    options |= {"img_size": side} if side else {}
    build = functools.partial(build, num_classes=10, **options)
    return Architecture(f"timm/{name}", build, {0: image()}, square(side) if side else SIZES)


def _torchvision(name: str, build: Callable[..., Any], *args: Any, **options: Any) -> Architecture:
    sizes = options.pop("sizes", SIZES)
    arguments: dict[int | str, Any] = dict(enumerate(options.pop("inputs", [image()])))
    build = functools.partial(build, *args, **options)
    return Architecture(f"torchvision/{name}", build, arguments, sizes)


_ONE_EACH = 1, 1, 1, 1
_NARROW = 16, 32, 48, 64
_SMALL_VIT: dict[str, Any] = {"depth": 1, "embed_dim": 48, "num_heads": 2}

_TIMM = [
    _timm("tf_efficientnet_b0"),
    _timm("efficientnetv2_rw_t"),
    _timm("mobilenetv4_conv_small"),
    _timm("lcnet_035"),
    _timm("ghostnet_050"),
    _timm("resnet10t"),
    _timm("seresnext26d_32x4d", layers=_ONE_EACH),
    _timm("ecaresnet26t", layers=_ONE_EACH),
    _timm("resnetv2_50d_gn", layers=_ONE_EACH),
    _timm("res2net50_26w_4s", layers=_ONE_EACH),
    _timm("resnest14d"),
    _timm("skresnet18", layers=_ONE_EACH),
    _timm("regnety_002"),
    _timm("repvgg_a0"),
    _timm("nf_regnet_b0"),
    _timm("cs3darknet_focus_s"),
    _timm("ese_vovnet19b_slim"),
    _timm("dla34"),
    _timm("legacy_xception"),
    _timm("hrnet_w18_small"),
    _timm("convnextv2_atto", depths=_ONE_EACH, dims=_NARROW),
    _timm("inception_next_atto", depths=_ONE_EACH, dims=_NARROW),
    _timm_class("ConvMixer", dim=32, depth=2),
    _timm("fasternet_t0", depths=_ONE_EACH),
    _timm("mambaout_femto", depths=_ONE_EACH, dims=_NARROW),
    _timm("poolformer_s12"),
    _timm_class("FocalNet", depths=_ONE_EACH, embed_dim=16),
    _timm("edgenext_xx_small", depths=(1, 2, 2, 2)),
    _timm("efficientvit_b0", depths=(1, 1, 1, 1, 1)),
    _timm("fastvit_t8", layers=_ONE_EACH),
    _timm("pvt_v2_b0", depths=_ONE_EACH),
    _timm("davit_tiny", depths=_ONE_EACH, embed_dims=(24, 48, 96, 192)),
    _timm("xcit_nano_12_p16_224", depth=1),
    _timm("vit_tiny_patch16_224", dynamic_img_size=True, **_SMALL_VIT),
    _timm("eva02_tiny_patch14_224", 56, **_SMALL_VIT),
    _timm("deit3_small_patch16_224", 64, **_SMALL_VIT),
    _timm("cait_xxs24_224", 64, **_SMALL_VIT),
    _timm_class("MlpMixer", 64, num_blocks=1, embed_dim=48),
    _timm("gmlp_ti16_224", 64),
    _timm("swin_tiny_patch4_window7_224", 112, depths=(2, 2), num_heads=(1, 2), embed_dim=16),
    _timm("levit_128s", 64, depth=(1, 1, 1)),
    _timm("coatnet_pico_rw_224", 64),
]

_NO_BACKBONE: dict[str, Any] = {"weights_backbone": None, "num_classes": 5}
_SWIN = [4, 4], 16, [2, 2], [1, 2], [7, 7]
_FLOW_SIZES = SIZES | {"height": (128, 128, 192, 136, 128), "width": (160, 160, 128, 144, 128)}

_TORCHVISION = [
    _torchvision("alexnet", models.alexnet),
    _torchvision("vgg", models.vgg11_bn),
    _torchvision("resnet", models.ResNet, models.resnet.Bottleneck, _ONE_EACH),
    _torchvision("squeezenet", models.squeezenet1_1),
    _torchvision("densenet", models.DenseNet, 8, (2, 2, 2), 16),
    _torchvision("googlenet", models.googlenet, init_weights=False, aux_logits=False),
    _torchvision("inception_v3", models.inception_v3, init_weights=False, aux_logits=False),
    _torchvision("shufflenet_v2", models.ShuffleNetV2, [2, 2, 2], [8, *_NARROW]),
    _torchvision("mobilenet_v2", models.mobilenet_v2, width_mult=0.25),
    _torchvision("mobilenet_v3", models.mobilenet_v3_small),
    _torchvision("mnasnet", models.mnasnet0_5),
    _torchvision("swin", models.SwinTransformer, *_SWIN),
    _torchvision("vit", models.VisionTransformer, 64, 16, 1, 2, 32, 64, sizes=square(64)),
    _torchvision(
        "maxvit", models.MaxVit, (64, 64), 16, 4, [16, 32], [1, 1], 8, 0.0, sizes=square(64)
    ),
    _torchvision("deeplabv3", models.segmentation.deeplabv3_mobilenet_v3_large, **_NO_BACKBONE),
    _torchvision("lraspp", models.segmentation.lraspp_mobilenet_v3_large, **_NO_BACKBONE),
    _torchvision("fcn", models.segmentation.fcn_resnet50, **_NO_BACKBONE),
    _torchvision(
        "r2plus1d", models.video.r2plus1d_18, inputs=[Input(("batch", 3, 2, "height", "width"))]
    ),
    _torchvision(
        "raft", models.optical_flow.raft_small, inputs=[image(), image(), 2], sizes=_FLOW_SIZES
    ),
    _torchvision(
        "faster_rcnn",
        models.detection.fasterrcnn_mobilenet_v3_large_320_fpn,
        rpn_post_nms_top_n_test=20,
        **_NO_BACKBONE,
    ),
]

ARCHITECTURES = [*_TIMM, *_TORCHVISION]
