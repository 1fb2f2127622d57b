"""Make the embeddings of the benchmarks: ``python -m benchmarks.make_embeddings``.

They are WordNet's 117,659 definitions, through all-MiniLM-L6-v2. That takes some minutes, and
needs Debian's wordnet-base, onnxruntime, tokenizers and huggingface_hub.
"""

from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from onnxruntime import InferenceSession
from tokenizers import Tokenizer

from benchmarks.datasets import EMBEDDINGS

MODEL = "Xenova/all-MiniLM-L6-v2"
WORDNET = Path("/usr/share/wordnet")
MAX_TOKENS = 32
BATCH = 128


def definitions():
    """Shuffled, and without their examples."""
    texts = []
    for part in ("noun", "verb", "adj", "adv"):
        for line in (WORDNET / f"data.{part}").read_text().splitlines():
            if not line.startswith(" "):  # the licence is indented
                gloss = line.split("|")[1]
                texts.append(gloss.partition('; "')[0].strip())
    return np.random.default_rng(0).permutation(np.array(texts, object))


def embed(texts):
    """The mean of each text's token states, scaled to length 1."""
    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.enable_truncation(MAX_TOKENS)
    tokenizer.enable_padding()
    session = InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
    order = np.argsort(list(map(len, texts)))  # texts of like length need little padding
    sums = []
    for start in range(0, len(texts), BATCH):
        encoded = tokenizer.encode_batch(list(texts[order[start : start + BATCH]]))
        ids = np.array([each.ids for each in encoded])
        mask = np.array([each.attention_mask for each in encoded])
        inputs = {
            "input_ids": ids,
            "attention_mask": mask,
            "token_type_ids": np.zeros_like(ids),
        }
        states = session.run(None, inputs)[0]
        sums.append(np.einsum("rt,rtd->rd", np.float32(mask), states))
    X = np.concatenate(sums)[np.argsort(order)]
    return X / np.linalg.norm(X, axis=1, keepdims=True)


if __name__ == "__main__":
    EMBEDDINGS.parent.mkdir(parents=True, exist_ok=True)
    np.savez(EMBEDDINGS, X=embed(definitions()))
