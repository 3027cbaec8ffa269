"""How ops are named."""

import re

# What tells an op from its siblings: a rank, a width, a dtype or a way to call it.
_VARIES = re.compile(
    r"(?<=[a-z])\dd|(\d|N)?[Bb]it(?!wise)|byte|^(native|log)_|_(copy|forward|only|out|v\d|function)(?=_|$)"
    r"|FloatOrHalf|Float|Half|Bfloat16"
)


def dotted(name: str) -> str:
    """`aten::add.Tensor` and `torch.ops.aten.add.Tensor` are both `aten.add.Tensor`."""
    return name.strip().removeprefix("torch.ops.").replace("::", ".")


def overload_name(name: str) -> str:
    """The full name of one overload. As in a schema, no overload means the default one."""
    name = dotted(name)
    return f"{name}.default" if name.count(".") == 1 else name


def is_private(op: str) -> bool:
    return op.split(".")[1].startswith("_")


def is_backward(op: str) -> bool:
    return op.split(".")[1].endswith("_backward")


def family_of(op: str) -> str:
    """A name that ops with the same code share, such as a pooling's ranks or a cast's dtypes."""
    namespace, name, *_ = op.split(".")
    words = re.findall(r"[A-Z]*[a-z\d]+|[A-Z]+", _VARIES.sub("", name.strip("_")))
    return " ".join([namespace, *words[:2], *(["backward"] if "backward" in words[2:] else [])])


def stem(op: str) -> str:
    """A name that related ops share: `embedding_bag` for `aten._embedding_bag_forward_only`."""
    return "_".join(op.split(".")[1].strip("_").split("_")[:2])
