"""How far quantized models are from their float32 originals, for us and for ONNX Runtime.

The sentences are the README's and the manual's, and the photographs are scikit-image's.
"""

from __future__ import annotations

import argparse
import re
from collections.abc import Iterator
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import skimage

import sketch as sk
from benchmarks.engines.ort import session_of
from benchmarks.models import MODELS
from benchmarks.published import PUBLISHED
from benchmarks.row import Array
from benchmarks.settings import REPOSITORY

Feeds = dict[str, Array]
_PHOTOGRAPHS = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "camera", "coins")
_SENTENCES = 100


def _crops(seed: int, each: int) -> Iterator[Array]:
    random = np.random.default_rng(seed)
    for name in _PHOTOGRAPHS * each:
        photo = np.atleast_3d(getattr(skimage.data, name)()) / 255
        side = int(min(photo.shape[:2]) * random.uniform(0.6, 1))
        top, left = (random.integers(length - side + 1) for length in photo.shape[:2])
        crop = skimage.transform.resize(photo[top : top + side, left : left + side], (224, 224))
        crop = (crop - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
        yield np.ascontiguousarray(crop.transpose(2, 0, 1)[None], np.float32)


def _original(name: str) -> Path:
    model = next(each for each in MODELS if each.label == name)
    model.expected()
    return model.path


def make(name: str, path: Path) -> None:
    from onnxruntime.quantization import quantize_static

    argument = session_of(str(_original(name))).get_inputs()[0].name
    samples = ({argument: crop} for crop in _crops(seed=0, each=2))
    reader = SimpleNamespace(get_next=lambda: next(samples, None))
    quantize_static(_original(name), path, reader, per_channel=True)


def _sentences() -> Iterator[Feeds]:
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(PUBLISHED["minilm"].origin, "tokenizer.json"))
    tokenizer.padding = None
    encoder = tokenizer.compile()
    pages = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]
    text = " ".join(page.read_text() for page in pages).replace("\n", " ")
    for sentence in re.findall(r"(?<=\. )[A-Z][a-z ,']{60,}\.", text)[:_SENTENCES]:
        ids = np.array([encoder.encode(sentence).ids], np.int64)
        yield {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": 0 * ids}


def _compare(name: str, original: Path, samples: list[Feeds]) -> None:
    path = PUBLISHED[name].path
    ours, theirs, exact = sk.onnx.load(path), session_of(str(path)), session_of(str(original))
    errors = []
    for feeds in samples:
        wanted = exact.run(None, feeds)[0]
        results = next(iter(ours(feeds).values())), theirs.run(None, feeds)[0]
        errors.append([np.linalg.norm(each - wanted) / np.linalg.norm(wanted) for each in results])
    own, other = np.mean(errors, axis=0)
    print(f"{name}: off by {own:.4f}, and ONNX Runtime by {other:.4f}, over {len(errors)} samples")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quantized", description=__doc__)
    parser.add_argument("--make", nargs=2, help=argparse.SUPPRESS)
    if made := parser.parse_args().make:
        return make(made[0], Path(made[1]))
    _compare("minilm-int8", PUBLISHED["minilm"].path, list(_sentences()))
    argument = session_of(str(_original("resnet50"))).get_inputs()[0].name
    crops = [{argument: crop} for crop in _crops(seed=1, each=10)]
    _compare("resnet50-int8", _original("resnet50"), crops)


if __name__ == "__main__":
    main()
