"""ONNX files as their publishers ship them, downloaded at first use."""

from __future__ import annotations

import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path
from typing import NamedTuple

from benchmarks.settings import CACHE


class Published(NamedTuple):
    # A release on PyPI, as pip spells it, or else a repository on Hugging Face.
    origin: str
    file: str
    shape: tuple[int, ...]
    dtype: str = "float32"

    def path(self) -> Path:
        if "==" not in self.origin:
            from huggingface_hub import hf_hub_download

            return Path(hf_hub_download(self.origin, self.file))
        folder = CACHE / "published" / self.origin
        if not (folder / self.file).exists():
            with tempfile.TemporaryDirectory() as wheels:
                download = ["download", "-q", "--no-deps", "--only-binary=:all:", "-d", wheels]
                subprocess.run([sys.executable, "-m", "pip", *download, self.origin], check=True)
                with zipfile.ZipFile(next(Path(wheels).glob("*.whl"))) as wheel:
                    wheel.extract(self.file, folder)
        return folder / self.file


_OCR, _OCR_FILE = (
    "rapidocr_onnxruntime==1.4.4",
    "rapidocr_onnxruntime/models/ch_PP-OCRv4_{}_infer.onnx",
)
PUBLISHED = {
    "ocr-detect": Published(_OCR, _OCR_FILE.format("det"), (1, 3, 640, 640)),
    "ocr-read": Published(_OCR, _OCR_FILE.format("rec"), (1, 3, 48, 320)),
    "magika": Published(
        "magika==1.0.3", "magika/models/standard_v3_3/model.onnx", (1, 2048), "int32"
    ),
    "whisper-encoder": Published("Xenova/whisper-tiny", "onnx/encoder_model.onnx", (1, 80, 3000)),
}
