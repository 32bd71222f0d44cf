"""The cases that every operation has whatever the search finds: each variant, in each profile, at
one size that is past the thresholds at which ports usually turn to their tuned kernels."""

from collections.abc import Iterator

from costs import LEAST_EXTENTS
from launches import ATTENTIONS, AXES, GROUPED, OPTIONS, PRODUCTS, Launch, values_of

SIZES = {
    "RTW": (2, 260, 4224),
    "RTWV": (2, 520, 512, 66000),
    "RTKN": (1, 520, 2112, 2112),
    "RTN": (2, 1100, 1024),
    "RTHD": (1, 1100, 8, 128),
    "RTHDV": (1, 1100, 8, 128, 2048),
    "RTGHD": (1, 1100, 1, 1, 64),
    "RTGHDL": (1, 1100, 1, 1, 64, 1024),
    "RTV": (1, 130, 49152),
    "RT": (2, 4100),
    "RTEK": (2, 1100, 128, 8),
    "RTE": (2, 1100, 128),
    "RTKW": (1, 520, 2, 4096),
    "MSECKN": (1100, 2, 8, 8, 1024, 512),
    "n": (4227072,),
    # By name, where an operation needs another.
    "linear_grad_weight": (2, 520, 1024, 1024),
    "linear_grad_weight_set": (2, 520, 1024, 1024),
    "rotary_split": (1, 1100, 2, 4, 128),
    "rotary_split_grad": (1, 1100, 2, 4, 128),
    "rmsnorm_grad": (2, 130, 4224),
    "combine_grad_weights": (1, 130, 2, 4096),
}
HEAD = (1, 136, 512, 16512)  # a product with a vocabulary
LARGE_VOCABULARY = 151936  # beyond 2^16 and 2^17
HEAD_VALUES = ("masked", "lone_dy", "no_dy", "wide_dy", "cancelled")
WIDE_EXPERTS = ((520, 1, 8, 8, 14336, 128), (520, 1, 8, 8, 128, 14336))
# Lines, depth and outputs of products with so few tiles that a port splits their sums.
SKINNY = (
    (136, 8192, 64),
    (136, 16384, 128),
    (1100, 8192, 128),
    (520, 16384, 256),
    (264, 8192, 1024),
)
NARROW = {axis: LEAST_EXTENTS[axis] for axis in "WNV"} | {"H": 1, "D": 8, "L": 48}
COUNTS = ("cold", "skewed", "some_idle")


def _of_lengths(plain: Launch) -> Iterator[Launch]:
    longer = plain.resized(R=3, T=max(plain.size[1], 1100))
    yield longer._replace(lengths=(1024, longer.size[1], 128))
    # The first, middle and last rows agree, and those between are longer, or shorter.
    yield plain.resized(R=7, T=140)._replace(lengths=(9, 140, 75))
    yield plain.resized(R=7, T=136)._replace(lengths=(136, 9, 75))
    # A port may launch long rows in segments. They are narrow, so that the reference affords them.
    narrow = {axis: least for axis, least in NARROW.items() if axis in plain.extents()}
    for positions in (2100, 4200, 8300, 16500, 33000) if plain.op in ATTENTIONS else (33000,):
        yield plain.resized(R=2, T=positions, **narrow)._replace(lengths=(130, positions))
    if plain.op in ATTENTIONS:
        # A tensor rank with one key head has so few tiles that a port splits the group.
        for group in (3, 5, 7):
            yield plain.resized(T=8192, H=group, D=128)._replace(lengths=(260,))
        for group in (4, 8, 16):
            yield plain.resized(R=2, T=8192, H=group, D=128)._replace(lengths=(140, 260))


def _of_split_sums(plain: Launch) -> Iterator[Launch]:
    for lines, depth, outputs in SKINNY:
        if plain.op == "linear":
            yield plain.resized(T=lines, K=depth, N=outputs)._replace(option=True)
        elif plain.op == "linear_grad_input":
            yield plain.resized(T=lines, K=outputs, N=depth)
        else:
            yield plain.resized(R=1, T=depth, K=lines, N=outputs)


def _of_long_documents(plain: Launch) -> Iterator[Launch]:
    for window, head in ((256, 128), (1024, 128), (4096, 64), (4096, 16)):
        yield plain.resized(T=window + 400, D=head, L=window)._replace(values="late_echo")
    for power in range(11, 16):
        # From 77 to just past a power of two: one more chunk, of any size, than its length needs.
        windowed = plain.resized(T=(1 << power) + 40, L=48)
        yield windowed._replace(values="late_document")
        yield windowed.resized(D=16, L=0)._replace(values="late_document")
        if power % 2:
            yield windowed._replace(values="chats", handling="moved")


def floors(op: str, takes_lengths: bool) -> Iterator[Launch]:
    dtype = "f32" if op in ("sum", "sort_choices", "adamw") else "bf16"
    for profile in ("exact", "fast"):
        plain = Launch(op, SIZES.get(op, SIZES[AXES[op]]), dtype, profile)
        for turn, values in enumerate(values_of(op)):
            # A bias, or the like, comes with each variant in one of the profiles.
            option = op in OPTIONS and (turn + (profile == "exact")) % 2 == 0
            option &= "local" not in op and values not in ("limit", "saturated")
            is_f32 = (op == "adamw_clipped" and option) or (values, profile) == ("cold", "exact")
            stored = "f32" if is_f32 else dtype
            yield plain._replace(dtype=stored, values=values, option=option)
            if op in PRODUCTS[1:] and values in HEAD_VALUES:
                yield plain._replace(size=HEAD, values=values)
            if op == "cross_entropy":
                yield plain.resized(V=LARGE_VOCABULARY)._replace(values=values)
            if op in GROUPED and values in COUNTS:
                yield from (plain._replace(size=size, values=values) for size in WIDE_EXPERTS)
        yield plain._replace(handling="patched")
        yield plain._replace(handling="rescaled", dtype="f32" if profile == "fast" else dtype)
        yield plain._replace(handling="moved")
        if AXES[op].startswith("RTHD"):  # more heads than a warp has lanes, beyond one block
            yield from (plain.resized(H=heads) for heads in (40, 64))
        if op in PRODUCTS:
            yield from _of_split_sums(plain)
        if op.startswith("local_"):
            yield from _of_long_documents(plain)
        if takes_lengths:
            yield from _of_lengths(plain)
