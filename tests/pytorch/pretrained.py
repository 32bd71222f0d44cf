"""Checks the program against transformers on a real pretrained Llama, which it downloads.

It evaluates in both numerics, fine-tunes on four ranks, and has transformers load the result.
Run it with `./run build && ./run python tests/pytorch/pretrained.py [MODEL]`.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy
import torch
from huggingface_hub import snapshot_download
from transformers import AutoTokenizer

import peer
from program import TEXT, lockstep

TOLERANCE = 1e-4
BATCH, SEQ_LEN, STEPS = 4, 64, 3
FLAGS = {"lr": 1e-4, "clip": 1.0}


def agrees(what: str, got: float, wanted: float) -> bool:
    good = abs(got - wanted) <= TOLERANCE
    verdict = "ok" if good else "FAILED"
    print(f"{what}: {got:.7f}, transformers {wanted:.7f}, apart {abs(got - wanted):.1e}: {verdict}")
    return good


def loss_in_transformers(folder: Path, rows: list[peer.Row]) -> float:
    """In float64: its float32 loss is itself off by about 2e-5."""
    with torch.no_grad():
        return float(peer.loss_of(peer.load(folder, torch.float64), rows[:BATCH]))


def check(folder: Path, scratch: Path) -> bool:
    tokens = AutoTokenizer.from_pretrained(folder)(TEXT.read_text("utf-8")[:20000]).input_ids
    data, saved = scratch / "tokens.npy", scratch / "tuned"
    numpy.save(data, numpy.array(tokens, dtype="<i4"))
    rows = peer.stream_rows(tokens, SEQ_LEN)
    shape = f"--batch {BATCH} --seq-len {SEQ_LEN}"

    def evaluate(model: Path, numerics: str) -> float:
        result = lockstep(
            "eval", f"{shape} --steps 1 --numerics {numerics}", model=model, data=data
        )
        return float(result.summary["mean_loss"])

    before = loss_in_transformers(folder, rows)
    verdicts = [
        agrees(f"loss, {n} numerics", evaluate(folder, n), before) for n in ("exact", "fast")
    ]

    flags = " ".join(f"--{name} {value}" for name, value in FLAGS.items())
    layout = f"{shape} {flags} --steps {STEPS} --pp 2 --dp 2"
    tuned = lockstep("train", layout, model=folder, data=data, save=saved)
    trainer = peer.Trainer(peer.load(folder, torch.float32), FLAGS)
    for step, batch in zip(tuned.steps, peer.batches(rows, BATCH), strict=False):
        what = f"step {step['step']} at --pp 2 --dp 2"
        verdicts.append(agrees(what, step["loss"], trainer.backward(batch)))
        trainer.update()

    after = evaluate(saved, "fast")
    verdicts.append(agrees("loss of the saved model", after, loss_in_transformers(saved, rows)))
    if after >= before:
        print("FAILED: fine-tuning did not lower the loss")
    return all(verdicts) and after < before


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    default = "HuggingFaceTB/SmolLM2-135M-Instruct"
    parser.add_argument("model", nargs="?", default=default, help="a folder, or a name on the hub")
    model = parser.parse_args().model
    if not Path(model).is_dir():
        model = snapshot_download(model, allow_patterns=["*.json", "*.txt", "model*.safetensors"])
    with tempfile.TemporaryDirectory() as scratch:
        return 0 if check(Path(model), Path(scratch)) else 1


if __name__ == "__main__":
    sys.exit(main())
