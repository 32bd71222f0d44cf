"""About how long the CPU port takes for a case, and which cases the generator can make."""

from functools import lru_cache
from math import inf, prod

from launches import ATTENTIONS, AXES, GROUPED, ONLY_EXACT, PRODUCTS, REUSES, Launch

MOST_BYTES = 1.5e9  # three sections run at once, in 8 GiB
MOST_SECONDS = 2.5
LEAST_SECONDS = 0.012  # stands for the case's line in the fixtures too
SAMPLED_BYTES = 1 << 26
MOST_UNREPEATED = 1 << 22
# Below these a port would take the kernel for small launches, which other cases have.
LEAST_EXTENTS = {"T": 64, "W": 128, "N": 64, "V": 512, "M": 128}

# Elements of the large operands, as multiples of the first's, and the kernel's nanoseconds for each
# element of that one. Those of the first group take each position alone, so they can be sampled.
POSITIONWISE = {
    "add": (3, 0.7),
    "rmsnorm": (2, 1.0),
    "rmsnorm_grad_input": (3, 1.6),
    "add_rmsnorm": (4, 1.8),
    "swiglu": (3, 1.8),
    "swiglu_grad": (5, 3.0),
    "swiglu_packed": (3, 1.8),
    "swiglu_packed_grad": (5, 3.0),
    "rotary": (2, 1.0),
    "rotary_at": (2, 1.0),
    "rotary_split": (2.6, 1.4),
    "rotary_split_grad": (2.6, 1.4),
    "head_rmsnorm": (2, 1.2),
    "head_rmsnorm_grad_input": (3, 2.0),
    "cross_entropy": (2, 3.0),
    "adamw": (8, 5.0),
    "adamw_clipped": (9, 6.0),
}
OTHERS = {
    "embedding": (1, 0.6),
    "embedding_grad_weight": (1, 2.0),
    "linear_grad_bias": (1, 2.0),
    "rmsnorm_grad_weight": (2, 2.5),
    "rmsnorm_grad": (4, 4.0),
    "head_rmsnorm_grad_weight": (2, 45),
    "sum": (2, 20),
    "route": (1, 45),
    "route_grad": (2, 50),
    "sort_choices": (6, 40),
    "balance_loss": (2, 60),
    "dispatch": (1.5, 0.8),
    "combine": (1.5, 1.5),
    "combine_grad_weights": (1.5, 1.5),
}


def _first_operand(launch: Launch) -> int:
    letters = {"RTWV": "RTW", "RTHDV": "RTHD", "RTGHDL": "RTGHD", "RTEK": "RTE"}
    extents = launch.extents()
    if launch.op == "sort_choices":
        return extents["R"] * extents["T"] * extents["K"]
    return prod(extents[letter] for letter in letters.get(AXES[launch.op], AXES[launch.op]))


def _live_share(launch: Launch) -> float:
    return sum(launch.lengths) / len(launch.lengths) / launch.size[1] if launch.lengths else 1


def _summed_in_the_core(lines: int, width: int) -> int:
    """The elements of a first operand whose width is halved where it can be (CNF-35)."""
    while lines * width > MOST_UNREPEATED and width > 32 and width % 2 == 0:
        width //= 2
    return lines * width


def _attention(launch: Launch) -> tuple[float, float]:
    e = launch.extents()
    lengths = launch.lengths or (e["T"],)
    documents = {"short_documents": 10, "chats": 180, "one_document": inf, "late_document": inf}
    reach: float = e.get("L") or inf
    if "L" in e and not launch.option:
        reach = min(reach, documents.get(launch.values, e["T"] / 4))
    # A kernel takes whole tiles, and the generator sizes a core as if there were no documents.
    scores = sum(n * min(n / 2, reach + 64) for n in lengths) / len(lengths)
    bound = sum(n * min(n / 2, e.get("L") or inf) for n in lengths) / len(lengths)
    backward = launch.op.endswith("grad")
    work = (9 * e["D"] + 96 if backward else 2 * e["D"] + 32) * e["H"]
    heads, core_heads = e["R"] * e["G"], min(e["R"], 3) * min(e["G"], 3)
    width = e["D"] * (e["H"] + 1) * (4 if backward else 2)
    core = core_heads * max(lengths) * width
    if core_heads * bound * work > 3.8e9 or core > 1.4e7:  # it would have one head alone
        return 0, inf
    judged = 0.11 if launch.profile == "fast" else 0.02 * backward
    port = 0.03 if launch.profile == "fast" else 0.06
    elements = heads * e["T"] * width
    nanoseconds = scores * work * (heads * port + core_heads * judged) + core * 20
    return elements, nanoseconds + elements * (0.3 + 2 * _live_share(launch))


def _product(launch: Launch) -> tuple[float, float]:
    e = launch.extents()
    lines, matrices = e.get("M") or e["R"] * e["T"], e.get("E", 1)
    inputs, outputs = e["K"], e["N"]
    weights = matrices * inputs * outputs
    exact, sums = launch.profile == "exact", "weight" in launch.op
    if sums:
        contributions = e["S"] * e["C"] if launch.op in GROUPED else e["R"] * (e["T"] // 1024 + 1)
        passes, seeded = min(contributions, lines) * (1.5 if exact else 0.5), 22 * lines
    elif launch.op in GROUPED:
        depth = inputs if launch.op == "grouped_linear" else outputs
        passes, seeded = e["S"], _summed_in_the_core(lines, depth) + 11 * lines
    else:
        passes, seeded = 1, 30 * (inputs if launch.op == "linear" else outputs)
    if seeded > 1 << 24:
        return 0, inf
    multiply_adds = lines * inputs * outputs * _live_share(launch)
    elements = lines * (inputs + outputs) + weights * (2 + 2 * exact if sums else 1)
    each = 7 if launch.values == "opposed" else 0.052 if exact else 0.026
    return elements, multiply_adds * each + weights * passes + seeded * 25


@lru_cache(maxsize=16)
def _elements_and_nanoseconds(launch: Launch) -> tuple[float, float]:
    if launch.op in ATTENTIONS:
        return _attention(launch)
    if launch.op in PRODUCTS + GROUPED:
        return _product(launch)
    e, first = launch.extents(), _first_operand(launch)
    operands, each = (POSITIONWISE | OTHERS)[launch.op]
    elements, seeded = first * operands, 0.0
    if launch.op.startswith("embedding"):
        table = e["V"] * e["W"] * (1 if launch.op == "embedding" else 4)
        elements, seeded = elements + table, 11 * e["V"]
    if launch.op == "cross_entropy":
        seeded = 18 * e["V"]
    if launch.op == "rotary_at":
        seeded = e["V"] * e["D"]
    if launch.op in ("dispatch", "combine", "combine_grad_weights"):
        seeded = 25 * e["R"] * e["T"] * e["K"]
    if launch.op == "combine_grad_weights":
        seeded = 1.5 * _summed_in_the_core(e["R"] * e["T"] * e["K"], e["W"])
    if launch.op in ("embedding_grad_weight", "linear_grad_bias") or "rmsnorm_grad_w" in launch.op:
        seeded += 15 * e["R"] * e["T"]
    if launch.op == "rmsnorm_grad":
        seeded = 4 * _summed_in_the_core(e["R"] * e["T"], e["W"])
    if launch.op == "balance_loss" or launch.op == "sort_choices":
        seeded = e["E"] * e["R"]
    if seeded > 1 << 24:
        return 0, inf
    return elements, first * each + min(first * operands, 1 << 20) * 12 + seeded * 25


def is_sampled(launch: Launch) -> bool:
    """CNF-36. Little of a long attention may be live, and then the rest is padding."""
    if launch.handling in (*REUSES.values(), "queued"):
        return False
    large = 2 * _elements_and_nanoseconds(launch)[0] > SAMPLED_BYTES
    if launch.lengths:
        return large and _live_share(launch) < 0.1 and launch.op in ATTENTIONS + PRODUCTS
    return large and launch.op in POSITIONWISE


def _sums_over_copies(launch: Launch) -> bool:
    """CNF-35: its core then needs its own values."""
    e = launch.extents()
    if launch.op in ("rmsnorm_grad", "combine_grad_weights"):
        return _first_operand(launch) > MOST_UNREPEATED
    depth = {"grouped_linear": "K", "grouped_linear_grad_input": "N"}.get(launch.op)
    return depth is not None and e["M"] * e[depth] > MOST_UNREPEATED


def _is_sound(launch: Launch) -> bool:
    e = launch.extents()
    keeps_floats = launch.values in ("", "gaps", "skewed", "some_idle", "cold")
    documents = launch.values in ("short_documents", "chats", "one_document", "late_document")
    return not (
        (_sums_over_copies(launch) and not keeps_floats)
        or (launch.values in ONLY_EXACT and launch.profile == "fast")
        or (launch.values in ("limit", "saturated") and launch.option)
        or (launch.op == "route_grad" and launch.values == "far_apart")  # its choices are seeded
        or (launch.op == "adamw_clipped" and launch.option and launch.dtype == "bf16")  # no copy
        or (launch.handling == "twice" and launch.profile == "exact")
        or (launch.op in ATTENTIONS and launch.option and documents)
        or (launch.values.endswith("echo") and e["L"] < 2)
        or (AXES[launch.op] == "RTEK" and 4 * e["K"] > e["E"])
        or (AXES[launch.op] == "RTKW" and e["K"] > 16)
        or any(extent < LEAST_EXTENTS.get(axis, 0) for axis, extent in e.items())
        or ("N" in e and e.get("K", 64) < 64)
    )


def seconds(launch: Launch) -> float:
    """Processor time, or infinity for a case that cannot be had."""
    elements, nanoseconds = _elements_and_nanoseconds(launch)
    size = elements * (2 if launch.dtype == "bf16" or launch.op.startswith("adamw") else 4)
    runs = {"twice": 2, "queued": 3, **dict.fromkeys(REUSES.values(), 3)}.get(launch.handling, 1)
    held = size * (3 if launch.handling in REUSES.values() else 2 if runs == 3 else 1)
    moved = held * (0.03 if is_sampled(launch) else 0.9 if runs == 3 else 0.35 * runs)
    total = LEAST_SECONDS + (nanoseconds * runs + moved) / 1e9
    return total if held <= MOST_BYTES and total <= MOST_SECONDS and _is_sound(launch) else inf
