"""A kernel case as the search sees it: read from the fixtures, or written as a row of drawn.txt."""

import json
import re
from collections.abc import Iterator
from fnmatch import fnmatch
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

PRODUCTS = ("linear", "linear_grad_input", "linear_grad_weight", "linear_grad_weight_set")
GROUPED = ("grouped_linear", "grouped_linear_grad_input", "grouped_linear_grad_weight")
ATTENTIONS = ("attention", "attention_grad", "local_attention", "local_attention_grad")

# The letters of a size, as the generator's `axes_of` has them.
AXES = {
    op: axes
    for axes, ops in {
        "RTW": "add rmsnorm rmsnorm_grad_input rmsnorm_grad_weight add_rmsnorm rmsnorm_grad "
        "swiglu swiglu_grad swiglu_packed swiglu_packed_grad",
        "RTWV": "embedding embedding_grad_weight",
        "RTKN": " ".join(PRODUCTS),
        "RTN": "linear_grad_bias",
        "RTHD": "rotary head_rmsnorm head_rmsnorm_grad_input head_rmsnorm_grad_weight",
        "RTHDV": "rotary_at",
        "RTGHD": "attention attention_grad rotary_split rotary_split_grad",
        "RTGHDL": "local_attention local_attention_grad",
        "RTV": "cross_entropy",
        "RT": "sum",
        "RTEK": "route route_grad sort_choices",
        "RTE": "balance_loss",
        "RTKW": "dispatch combine combine_grad_weights",
        "MSECKN": " ".join(GROUPED),
        "n": "adamw adamw_clipped",
    }.items()
    for op in ops.split()
}

# The name of the variant that gives an operation its other form.
OPTIONS = {
    op: option
    for option, ops in {
        "bias": "linear",
        "padded": "embedding_grad_weight",
        "back": "rotary rotary_at",
        "normalised": "route route_grad",
        "other_options": "rmsnorm_grad cross_entropy local_attention local_attention_grad "
        "dispatch combine adamw_clipped",
    }.items()
    for op in ops.split()
}

# The variants of values (drawn.c), and the operations that each suits.
SUITED = {
    "small_dy no_dy masked lone_dy wide_dy": "*linear_grad_* *norm_grad* swiglu*_grad "
    "embedding_grad_weight combine_grad_weights",
    "large_x small_x one_sign zero_lines": "*linear *linear_grad_weight* rmsnorm* head_rmsnorm* "
    "rotary rotary_at dispatch",
    "wide_x zero_x": "*linear rmsnorm head_rmsnorm",
    "massive": "*linear *linear_grad_weight* *rmsnorm* rotary rotary_at dispatch combine*",
    "wide_x zero_lines": "combine*",
    "large_weight small_weight": "*linear *linear_grad_input *norm *norm_grad_input embedding",
    "initial_weight": "*norm *norm_grad_input rmsnorm_grad",
    "near_epsilon": "*norm",
    "cancelled opposed": "*linear *linear_grad_input",
    "counted": "*linear* sum embedding_grad_weight *norm_grad_weight",
    "limit few_units": "*_grad_weight *_set *_bias rmsnorm_grad",
    "from_zero": "*_grad_weight *_bias rmsnorm_grad",
    "wide": "add add_rmsnorm rotary*",
    "unturned": "rotary*",
    "large_gate": "swiglu*",
    "small_gate": "swiglu swiglu_grad",
    "one_id uniform_ids frequent_id borders": "embedding*",
    "large_logits high_logits low_logits flat_logits first_label no_labels confident "
    "borders few_labels lone_labels certain": "cross*",
    "small_state tiny_state spike no_gradient first_step late_step clipped_hard near_one "
    "nearly_corrected no_rate zero_weight untouched scaled_up": "adamw*",
    "dropped unclipped": "adamw_clipped",
    "high_scores low_scores random_scores large_v small_v large_q large_k level_scores "
    "sink huge_scores": "*attention*",
    "small_do no_do masked lone_dy": "*attention_grad",
    "short_documents chats one_document late_document": "local_*",
    "echo near_echo snug_echo late_echo": "local_*",
    "many_ties far_apart negative_logits": "route* balance_loss",
    "no_labels lone_labels": "balance_loss",
    "overfull uneven_load": "sort_choices",
    "gaps": "dispatch combine*",
    "in_order": "dispatch",
    "saturated": "dispatch combine",
    "skewed some_idle cold": "grouped_*",
}
ONLY_EXACT = ("limit", "few_units", "cancelled", "opposed")
# These hide a wrong index or a lost term, so such a case stands only for its own values.
_BLUNT = (
    "no_dy no_do masked no_labels one_id first_label no_gradient first_step from_zero limit "
    "level_scores low_scores far_scores flat_logits dropped sink all_tied idle runs none_live "
    "bad_ids bad_starts bad_counts few_units special edges sparse every_1 first_line zero_x "
    "zero_lines initial_weight unturned no_rate zero_weight saturated huge_scores borders in_order "
    "untouched few_labels lone_dy lone_labels certain cold massive"
)
BLUNT = frozenset(_BLUNT.split())

REUSES = {"copy": "reused", "launch": "rewritten", "all_gather": "gathered", "transfer": "received"}
# By how the earlier inputs differ.
REUSES |= {"few": "patched", "coarse": "rescaled", "moved": "moved", "ones": "reused"}


class Launch(NamedTuple):
    op: str
    size: tuple[int, ...]
    dtype: str
    profile: str
    lengths: tuple[int, ...] = ()  # the rows have these in turn
    option: bool = False
    values: str = ""
    handling: str = ""

    def extents(self) -> dict[str, int]:
        return dict(zip(AXES[self.op], self.size, strict=True))

    def resized(self, **extents: int) -> "Launch":
        size = tuple((self.extents() | extents).values())
        rows, positions = size[0], size[min(1, len(size) - 1)]
        return self._replace(
            size=size, lengths=tuple(min(length, positions) for length in self.lengths[:rows])
        )

    def words(self) -> list[str]:
        """All of its row but the lengths."""
        spare = (0,) * {"RTEK": 1, "RTE": 2}.get(AXES[self.op], 0)
        size = "x".join(map(str, self.size + spare))
        variants = [self.values, OPTIONS[self.op] if self.option else "", self.handling]
        return [self.op, size, self.dtype, self.profile, *filter(None, variants)]

    def key(self) -> tuple[object, ...]:
        """Cases with one key are too alike to have both, and might have one name."""
        handling = "" if self.handling == "twice" else self.handling  # cheap cases get it unasked
        return (self.size, self.profile, bool(self.lengths), self.values, handling)


@cache
def values_of(op: str) -> list[str]:
    suited = (names for names, ops in SUITED.items() if any(fnmatch(op, p) for p in ops.split()))
    return sorted({name for names in suited for name in names.split()})


def _has_option(case: dict[str, Any]) -> bool:
    absent = any(operand["type"] == "absent" for operand in case["operands"])
    whole = [*case.get("whole", []), 0, -1]
    return bool(
        {
            "bias": not absent,
            "padded": whole[1] >= 0,
            "back": whole[0] == 1,
            "normalised": whole[0] == 1,
            "other_options": absent,
        }.get(OPTIONS.get(case["op"], ""))
    )


def _handling(case: dict[str, Any]) -> str:
    if "reuse" in case:
        return REUSES[case.get("earlier", case["reuse"])]
    if "offset" in case:
        return "beyond_4g" if case["offset"] > 4e9 else ""
    if "shift" in case:
        return "shifted_8" if case["shift"] % 8 == 0 else "shifted"
    if "queued" in case:
        return "queued"
    # CNF-52
    return "twice" if "twice" in case or 0 < case.get("cost", 0) <= 1 << 25 else ""


def read_cases(fixtures: Path, op: str) -> Iterator[dict[str, Any]]:
    for section in (op, "gigabytes"):
        for line in (fixtures / "numerics" / f"{section}.jsonl").read_text().splitlines():
            case = json.loads(line)
            if case["op"] == op:
                yield case


def launches_of(case: dict[str, Any], values: list[str]) -> Iterator[Launch]:
    """One for each of its profiles, if its name has a size."""
    op = case["op"]
    named = re.search(rf"/real-(?:{op}-)?([0-9x]+)-(f32|bf16)(.*)", case["name"])
    size = tuple(map(int, named[1].split("x"))) if named else ()
    if not named or len(size) < len(AXES[op]):
        return
    words = [re.sub(r"^(packed_)?echo.*", "echo", word) for word in named[3].split("-")]
    launch = Launch(
        op,
        (case["operands"][0]["shape"][0],) if AXES[op] == "n" else size[: len(AXES[op])],
        named[2],
        "",
        tuple(case.get("lengths", ())),
        _has_option(case),
        next((word for word in words if word in values or word in BLUNT), ""),
        _handling(case),
    )
    for profile in case["profiles"]:
        yield launch._replace(profile=profile)
