"""Inputs that resemble real ones, since the error of quantizing depends on them.

None needs a download: the text is Python's language reference, and the photograph is Matplotlib's.
"""

from pydoc_data.topics import topics
from typing import Any

import numpy as np
from matplotlib.cbook import get_sample_data
from numpy.typing import NDArray
from PIL import Image

IMAGE_SIZE = 224
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SAMPLES_PER_SECOND = 16000


def passages(count: int) -> list[str]:
    """Each is several hundred tokens long."""
    texts = (" ".join(text.split()) for _, text in sorted(topics.items()))
    return [text[200:2000] for text in texts if len(text) >= 2000][:count]


def images(count: int, seed: int = 0) -> NDArray[Any]:
    """Random crops, normalized as for ImageNet, with the channels first."""
    generator = np.random.default_rng(seed)
    photograph = Image.open(get_sample_data("grace_hopper.jpg", asfileobj=False))

    crops = []
    for _ in range(count):
        side = int(generator.integers(IMAGE_SIZE, min(photograph.size)))
        left, top = (int(generator.integers(size - side)) for size in photograph.size)
        crop = photograph.crop((left, top, left + side, top + side))
        crops.append(np.asarray(crop.resize((IMAGE_SIZE, IMAGE_SIZE))))

    normalized = (np.stack(crops) / 255 - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return np.ascontiguousarray(normalized.transpose(0, 3, 1, 2), np.float32)


def sound(seconds: int) -> NDArray[Any]:
    """The harmonics of a wavering pitch, in syllables, over a little noise."""
    time = np.arange(seconds * SAMPLES_PER_SECOND) / SAMPLES_PER_SECOND
    pitch_hertz = 140 + 40 * np.sin(2 * np.pi * 0.7 * time)
    phase = 2 * np.pi * np.cumsum(pitch_hertz) / SAMPLES_PER_SECOND
    voice = sum(np.sin(harmonic * phase) / harmonic for harmonic in range(1, 20))
    noise = np.random.default_rng(0).standard_normal(time.size)
    return np.asarray(0.1 * voice * np.sin(2 * np.pi * 2 * time) ** 2 + 0.003 * noise, np.float32)
