"""Writes answers/: PyTorch's float64 losses, norms, first gradients and final weights.

test_answers.c holds the program to them. It also makes the `biased` model and its rows, if they
are missing. Run it with `./run python tests/pytorch/make_answers.py`.
"""

import json
import random
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import save_file

import peer
from program import ROOT, TEXT

MODELS = ROOT / "fixtures" / "models"
ROWS = TEXT.with_name("rows.jsonl")
ADAMW = {"steps": 8, "lr": 0.003, "betas": "0.9,0.95", "eps": 1e-8, "weight-decay": 0.1, "clip": 1}
FROZEN = "model.layers.1.self_attn.q_proj.weight"
CASES: dict[str, tuple[Path, dict[str, Any]]] = {
    "gqa": (TEXT, {**ADAMW, "batch": 16, "seq-len": 32}),
    "tied": (TEXT, {**ADAMW, "batch": 16, "seq-len": 33}),
    "biased": (ROWS, {**ADAMW, "batch": 6, "seq-len": 48, "warmup": 4, "freeze": FROZEN}),
}


@dataclass(frozen=True)
class Answer:
    losses: list[float]
    norms: list[float]
    gradients: dict[str, Any]
    weights: dict[str, Any]


def make_biased_model(folder: Path) -> None:
    """Has what the other two lack. Its padding token is a letter, so that the rows look it up."""
    config = transformers.LlamaConfig(
        vocab_size=256,
        hidden_size=24,
        intermediate_size=52,
        num_hidden_layers=4,
        num_attention_heads=4,
        num_key_value_heads=2,
        max_position_embeddings=128,
        attention_bias=True,
        mlp_bias=True,
        pad_token_id=ord("e"),
        rope_parameters={"rope_type": "linear", "factor": 3.0, "rope_theta": 100.0},
    )
    torch.manual_seed(1)
    model = transformers.LlamaForCausalLM(config)
    # Biases of zero and norms of one would hide a forward pass that leaves them out.
    for name, parameter in model.named_parameters():
        parameter.data.normal_(1.0 if "norm" in name else 0.0, 0.15)
    model.half().save_pretrained(folder)
    (folder / "generation_config.json").unlink()


def make_rows(path: Path) -> None:
    """Ragged rows: without labels, with a masked prompt, with holes, and wholly masked."""
    draw = random.Random(1)
    text = TEXT.read_bytes()
    lines = []
    for index, length in enumerate([49, 2, *(draw.randint(3, 49) for _ in range(43))]):
        start = draw.randrange(len(text) - length)
        ids = list(text[start : start + length])
        row = {"input_ids": ids}
        if index % 4 != 0:
            prompt = length if index % 11 == 3 else draw.randrange(length)
            holes = 0.3 if index % 4 == 2 else 0.0
            masked = [i < prompt or draw.random() < holes for i in range(length)]
            row["labels"] = [peer.IGNORED if m else t for m, t in zip(masked, ids, strict=True)]
        lines.append(json.dumps(row, separators=(",", ":")) + "\n")
    path.write_text("".join(lines))


def train(folder: Path, data: Path, flags: dict[str, Any], dtype: Any) -> Answer:
    trainer = peer.Trainer(peer.load(folder, dtype), flags)
    batches = peer.batches(peer.read_rows(data, flags["seq-len"]), flags["batch"])
    answer = Answer([], [], {}, {})
    for step in range(flags["steps"]):
        answer.losses.append(trainer.backward(next(batches)))
        if step == 0:
            answer.gradients.update({name: p.grad.clone() for name, p in trainer.trained.items()})
        answer.norms.append(trainer.update())
    answer.weights.update({name: p.detach() for name, p in trainer.model.named_parameters()})
    return answer


def worst(got: list[float], wanted: list[float]) -> float:
    return max(abs(a - b) / abs(b) for a, b in zip(got, wanted, strict=True))


def worst_tensor(got: dict[str, Any], wanted: dict[str, Any]) -> float:
    return max(float((got[name] - t).norm() / t.norm()) for name, t in wanted.items())


def write_case(name: str, data: Path, flags: dict[str, Any]) -> None:
    answer = train(MODELS / name, data, flags, torch.float64)
    single = train(MODELS / name, data, flags, torch.float32)
    folder = Path(__file__).parent / "answers" / name
    folder.mkdir(parents=True, exist_ok=True)
    for file, tensors in ("step1_gradients", answer.gradients), ("final_weights", answer.weights):
        save_file({key: t.float() for key, t in tensors.items()}, folder / f"{file}.safetensors")
    expected = {
        "made_by": f"PyTorch {torch.__version__}, transformers {transformers.__version__}",
        "data": data.name,
        "flags": flags,
        "loss": answer.losses,
        "grad_norm": answer.norms,
        "float32_pytorch_differs_by": {
            "loss": worst(single.losses, answer.losses),
            "grad_norm": worst(single.norms, answer.norms),
            "gradients_l2": worst_tensor(single.gradients, answer.gradients),
            "weights_l2": worst_tensor(single.weights, answer.weights),
        },
    }
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


def main() -> None:
    torch.set_num_threads(1)
    if not (MODELS / "biased").exists():
        make_biased_model(MODELS / "biased")
    if not ROWS.exists():
        make_rows(ROWS)
    for name, (data, flags) in CASES.items():
        write_case(name, data, flags)


if __name__ == "__main__":
    main()
