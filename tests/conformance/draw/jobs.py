"""Launches as real jobs issue them: a published model, a batch and a mesh, drawn at random."""

from random import Random
from typing import NamedTuple

from launches import ATTENTIONS, AXES, GROUPED, ONLY_EXACT, OPTIONS, REUSES, Launch


class Model(NamedTuple):
    hidden: int
    feed_forward: int
    heads: int
    key_heads: int
    head_size: int
    vocabulary: int
    experts: int = 0
    chosen: int = 0


DENSE = (
    Model(576, 1536, 9, 3, 64, 49152),  # SmolLM2 135M
    Model(960, 2560, 15, 5, 64, 49152),  # SmolLM2 360M
    Model(2048, 8192, 32, 32, 64, 49152),  # SmolLM2 1.7B
    Model(2048, 5632, 32, 4, 64, 32000),  # TinyLlama
    Model(3200, 8640, 32, 32, 100, 32000),  # OpenLLaMA 3B
    Model(4096, 11008, 32, 32, 128, 32000),  # Llama 2 7B
    Model(5120, 13824, 40, 40, 128, 32001),  # Llama 2 13B, with a token added
    Model(2048, 8192, 32, 8, 64, 128256),  # Llama 3.2 1B
    Model(3072, 8192, 24, 8, 128, 128256),  # Llama 3.2 3B
    Model(4096, 14336, 32, 8, 128, 128256),  # Llama 3 8B
    Model(8192, 28672, 64, 8, 128, 128256),  # Llama 3 70B
    Model(16384, 53248, 128, 8, 128, 128256),  # Llama 3 405B
    Model(896, 4864, 14, 2, 64, 151936),  # Qwen2.5 0.5B
    Model(1536, 8960, 12, 2, 128, 151936),  # Qwen2.5 1.5B
    Model(3584, 18944, 28, 4, 128, 152064),  # Qwen2.5 7B
    Model(5120, 27648, 40, 8, 128, 152064),  # Qwen2.5 32B
    Model(8192, 29568, 64, 8, 128, 152064),  # Qwen2.5 72B
    Model(1024, 3072, 16, 8, 128, 151936),  # Qwen3 0.6B
    Model(2560, 9728, 32, 8, 128, 151936),  # Qwen3 4B
    Model(5120, 17408, 40, 8, 128, 151936),  # Qwen3 14B
    Model(4096, 14336, 32, 8, 128, 32002),  # Mistral 7B, with two tokens added
    Model(12288, 28672, 96, 8, 128, 32768),  # Mistral Large
    Model(7168, 20480, 56, 8, 128, 64000),  # Yi 34B
    Model(2560, 6912, 32, 8, 80, 32000),  # Danube 1.8B
    Model(3840, 10240, 32, 8, 120, 32000),  # Danube3 4B
    Model(3072, 23040, 12, 4, 256, 131072),  # Falcon3 7B
)
MIXTURES = (
    Model(4096, 14336, 32, 8, 128, 32000, 8, 2),  # Mixtral 8x7B
    Model(6144, 16384, 48, 8, 128, 32768, 8, 2),  # Mixtral 8x22B
    Model(2048, 768, 32, 4, 128, 151936, 128, 8),  # Qwen3 30B-A3B
    Model(4096, 1536, 64, 4, 128, 151936, 128, 8),  # Qwen3 235B-A22B
    Model(6144, 2560, 96, 8, 128, 151936, 160, 8),  # Qwen3 Coder 480B
)

MOST_TOKENS = 1 << 18
HEAD_CHUNK = 1024  # SHD-10
BLOCK = 1024  # NUM-20
HANDLINGS = (*4 * ("twice",), *REUSES.values(), "shifted", "shifted_8", "beyond_4g", "queued")


def _batch(random: Random, padded: bool) -> tuple[int, int]:
    positions = random.choice((256, 512, 1024, 2048, 2048, 4096, 4096, 8192, 8192, 16384, 32768))
    if padded:
        positions = random.randint(positions // 2, positions)
    rows = random.choice((1, 1, 1, 2, 2, 2, 3, 4, 4, 6, 8, 16, 40, 64, 136))
    return min(rows, MOST_TOKENS // positions), positions


def _lengths(random: Random, rows: int, positions: int) -> tuple[int, ...]:
    """Up to three, which is a period that a case can repeat (CNF-34)."""
    lengths = []
    for _ in range(min(rows, 3)):
        particular = (0, min(random.choice((64, 128, BLOCK)), positions), random.randint(1, 130))
        usual = random.random() < 0.6
        lengths.append(random.randint(1, positions) if usual else random.choice(particular))
    if random.random() < 0.8:  # under context ranks even the longest row may be short
        lengths[random.randrange(len(lengths))] = positions
    return tuple(lengths)


def _weight(random: Random, model: Model, tensor: int) -> tuple[int, int]:
    """Inputs and outputs of a product, alone or merged (NUM-73)."""
    queries = model.heads * model.head_size // tensor
    keys = model.key_heads * model.head_size // tensor
    inner = model.feed_forward // tensor
    outputs = (queries, keys, queries + 2 * keys, inner, 2 * inner, model.vocabulary // tensor)
    shapes = [(model.hidden, width) for width in (*outputs, model.experts or keys)]
    return random.choice([*shapes, (queries, model.hidden), (inner, model.hidden)])


def _expert_extents(random: Random, model: Model, rows: int, positions: int) -> dict[str, int]:
    ranks = random.choice([n for n in (1, 1, 2, 4, 8, 8, 16, 32) if model.experts % n == 0])
    inputs, outputs = random.sample((model.hidden, model.feed_forward), 2)
    lines = int(rows * positions * model.chosen * (1 if ranks == 1 else random.uniform(0.5, 1.5)))
    runs = rows * -(-positions // BLOCK)
    return {
        "M": lines,
        "S": ranks,
        "E": model.experts // ranks,
        "C": runs,
        "K": inputs,
        "N": outputs,
    }


def _extents(random: Random, op: str, padded: bool) -> dict[str, int]:
    axes = AXES[op]
    model = random.choice(MIXTURES if "E" in axes or axes == "RTKW" else DENSE + MIXTURES)
    tensor = random.choice([n for n in (1, 1, 1, 1, 2, 4, 8) if model.key_heads % n == 0])
    rows, positions = _batch(random, padded)
    if op in GROUPED:
        return _expert_extents(random, model, rows, positions)
    inputs, outputs = _weight(random, model, tensor)
    key_heads = model.key_heads // tensor
    group = model.heads // model.key_heads
    extents = {
        "R": rows,
        "T": positions,
        "W": model.hidden,
        "V": model.vocabulary // tensor,
        "K": inputs,
        "N": outputs,
    }
    extents |= {"G": key_heads, "H": group, "D": model.head_size, "E": model.experts}
    extents["L"] = random.choice((0, 0, 0, 1024, 2047, 4096, 4096, 8192))
    extents["n"] = min(inputs * outputs // random.choice((1, 1, 2, 3, 8, 64)), 1 << 28)
    if "E" in axes or axes == "RTKW":
        extents["K"] = model.chosen
    if axes.startswith("RTHD"):
        extents["H"] = random.choice((key_heads, key_heads * group, key_heads * group))
    if op == "rotary_at":
        extents["V"] = positions * random.choice((1, 1, 2, 4))
    if op.startswith("swiglu"):
        extents["W"] = model.feed_forward // tensor
        if model.experts:
            extents |= {"R": 1, "T": rows * positions * model.chosen}
    if op == "cross_entropy":
        extents["V"] = model.vocabulary
    if op == "cross_entropy" or ("N" in axes and outputs == extents["V"]):
        extents |= {
            "R": max(min(rows, HEAD_CHUNK // positions), 1),
            "T": min(positions, HEAD_CHUNK),
        }
    return extents


def real_launch(random: Random, op: str, takes_lengths: bool, values: list[str]) -> Launch:
    """A real run has all of the values and handlings at some time; this draws one of each."""
    padded = random.random() < 0.4
    extents = _extents(random, op, padded)
    size = tuple(extents[axis] for axis in AXES[op])
    option = op in OPTIONS and random.random() < (0.2 if op == "cross_entropy" else 0.4)
    if op in ATTENTIONS and option and size[-1] == 0:  # no documents, and so a window
        size = (*size[:-1], 4096)
    is_f32 = op in ("sum", "sort_choices", "adamw") or (op == "adamw_clipped" and option)
    profile = "exact" if random.random() < 0.35 else "fast"
    return Launch(
        op,
        size,
        "f32" if is_f32 or random.random() < 0.25 else "bf16",
        profile,
        _lengths(random, *size[:2]) if takes_lengths and padded else (),
        option,
        random.choice(["", *(v for v in values if profile == "exact" or v not in ONLY_EXACT)]),
        random.choice(HANDLINGS),
    )
