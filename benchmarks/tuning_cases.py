"""Trained models, each with a folder of realistic inputs. They are made once, in the tests' cache."""

import re
from pathlib import Path

import harness  # noqa: F401 - it makes the tests' models importable
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from support.models import CACHE, hub_file, onnx_model, package_file

FOLDER = CACHE / "tuning"
SAMPLES = 32
TOKENS = 64
PHOTOS = ("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png")
PROSE = Path(__file__).parents[1] / "docs" / "numbers.md"


def minilm():
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(str(hub_file("Xenova/all-MiniLM-L6-v2", "tokenizer.json")))
    tokenizer.enable_truncation(TOKENS)
    tokenizer.enable_padding(length=TOKENS)
    for text in phrases(words=50):
        tokens = tokenizer.encode(text)
        ids = {"input_ids": tokens.ids, "attention_mask": tokens.attention_mask}
        yield {name: np.array([each]) for name, each in (ids | {"token_type_ids": tokens.type_ids}).items()}


def resnet18():
    """Crops of the photographs that come with scikit-image."""
    random = np.random.default_rng(0)
    for at in range(SAMPLES):
        photo = Image.open(package_file("scikit-image==0.25.2", f"skimage/data/{PHOTOS[at % len(PHOTOS)]}"))
        side = int(min(photo.size) * random.uniform(0.6, 1))
        left, top = (random.integers(size - side + 1) for size in photo.size)
        crop = photo.convert("RGB").resize((224, 224), box=(left, top, left + side, top + side))
        pixels = (np.asarray(crop) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
        yield {"image": pixels.transpose(2, 0, 1)[None].astype(np.float32)}


def ocr_recogniser():
    for at, text in enumerate(phrases(words=3)):
        line = Image.new("RGB", (320, 48), (255 - 2 * at,) * 3)
        ImageDraw.Draw(line).text((4, 4), text, (2 * at,) * 3, ImageFont.load_default(28 + at % 6))
        yield {"x": (np.asarray(line) / 127.5 - 1).transpose(2, 0, 1)[None].astype(np.float32)}


def phrases(words):
    prose = re.findall("[A-Za-z]+", PROSE.read_text())
    return [" ".join(prose[20 * at :][:words]) for at in range(SAMPLES)]


def exported_resnet18():
    if not (path := FOLDER / "resnet18.onnx").exists():
        import torch

        from support.torch_models import resnet18 as trained

        example, batch = (torch.zeros(1, 3, 224, 224),), {"image": {0: "batch"}}
        torch.onnx.export(
            trained()[0], example, path, input_names=["image"], dynamic_axes=batch, dynamo=False
        )
    return path


CASES = {make.__name__: make for make in (minilm, resnet18, ocr_recogniser)}


def case(name):
    """The model's path, and the folder of its inputs."""
    inputs = FOLDER / name
    if len(list(inputs.glob("*.npz"))) < SAMPLES:
        inputs.mkdir(parents=True, exist_ok=True)
        for at, sample in enumerate(CASES[name]()):
            np.savez(inputs / f"{at:02}.npz", **sample)
    return exported_resnet18() if name == "resnet18" else onnx_model(name), inputs
