"""How ops are named."""


def dotted(name: str) -> str:
    """`aten::add.Tensor` and `torch.ops.aten.add.Tensor` are both `aten.add.Tensor`."""
    return name.strip().removeprefix("torch.ops.").replace("::", ".")


def overload_name(name: str) -> str:
    """The full name of one overload. As in a schema, no overload means the default one."""
    name = dotted(name)
    return f"{name}.default" if name.count(".") == 1 else name


def stem(op: str) -> str:
    """A name that related ops share: `embedding_bag` for `aten._embedding_bag_forward_only`."""
    return "_".join(op.split(".")[1].strip("_").split("_")[:2])
