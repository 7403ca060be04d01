"""Embed sentences of different lengths with MiniLM, as it is published, and rank them by a query.

Needs the `bench` extra, and downloads the model from Hugging Face on its first run.
"""

import numpy as np
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import sketch as sk

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
SENTENCES = [
    "Prices rose.",
    "A kitten is asleep on the sofa.",
    "The compiler fuses a product, a softmax and another product into one kernel.",
    "Boil the pasta for nine minutes, then drain it and stir in the sauce.",
]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
tokenizer.padding = None
encoder = tokenizer.compile()
# With dynamic=True, the kernels of the first length serve most others.
model = sk.onnx.load(hf_hub_download(REPOSITORY, "onnx/model.onnx"), dynamic=True)


def embed(sentence):
    ids = np.array([encoder.encode(sentence).ids], np.int64)
    mask, types = np.ones_like(ids), np.zeros_like(ids)
    results = model({"input_ids": ids, "attention_mask": mask, "token_type_ids": types})
    mean = results["last_hidden_state"][0].mean(axis=0)
    return mean / np.linalg.norm(mean)


query = "Where does the cat take its nap?"
likeness = np.array([embed(sentence) for sentence in SENTENCES]) @ embed(query)
print(query)
for index in np.argsort(-likeness):
    print(f"{likeness[index]:6.2f}  {SENTENCES[index]}")
