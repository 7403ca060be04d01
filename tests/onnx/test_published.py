"""Files as their publishers ship them, against ONNX Runtime. They are downloaded at first use."""

import numpy as np
import pytest

import sketch as sk
from benchmarks.published import PUBLISHED

pytestmark = pytest.mark.slow


def both(name):
    runtime = pytest.importorskip("onnxruntime")
    pytest.importorskip("huggingface_hub")
    path = PUBLISHED[name].path
    return sk.onnx.load(path), runtime.InferenceSession(path)


def agreed(model, session, arrays):
    feeds = dict(zip(model.input_names, arrays, strict=True))
    results = list(model(feeds).values())
    for result, wanted in zip(results, session.run(None, feeds), strict=True):
        # onnxruntime's sigmoid is off by about 1e-7, however small its result.
        most = 1e-4 * abs(wanted).max() + 2e-7
        np.testing.assert_allclose(result, wanted, atol=most, strict=True)
    return results


@pytest.mark.parametrize("name", ["minilm", "whisper-encoder"])
def test_transformer(name):
    agreed(*both(name), PUBLISHED[name].arrays())


def test_a_stream_of_speech_at_two_rates():
    model, session = both("silero-vad")
    sound, state, _ = PUBLISHED["silero-vad"].arrays()
    for rate in (16000, 16000, 8000, 16000):
        _, state = agreed(model, session, [sound[:, : rate * 36 // 1000], state, np.array(rate)])
