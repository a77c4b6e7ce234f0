"""Names what a photograph shows, with ResNet-50 from PyTorch."""

import argparse
from pathlib import Path

import matplotlib
import numpy as np
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForImageClassification

import tegula

REPOSITORY = "microsoft/resnet-50"
# A portrait of Grace Hopper in uniform, which comes with Matplotlib.
SAMPLE = Path(matplotlib.get_data_path()) / "sample_data/grace_hopper.jpg"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", nargs="?", type=Path, default=SAMPLE)
    image = Image.open(parser.parse_args().image).convert("RGB")
    processor = AutoImageProcessor.from_pretrained(REPOSITORY, use_fast=False)
    pixels = processor(image, return_tensors="pt").pixel_values

    model = AutoModelForImageClassification.from_pretrained(REPOSITORY)
    classify = tegula.compile(model, pixels)
    logits = classify(pixels).logits[0]

    odds = np.exp(logits - logits.max())
    for index in np.argsort(-odds)[:3]:
        print(f"{odds[index] / odds.sum():6.1%}  {model.config.id2label[index]}")


if __name__ == "__main__":
    main()
