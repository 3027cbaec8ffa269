"""Says what was learned from an example, and what was held fixed."""

from collections.abc import Iterator

from opwitness.errors import listing
from opwitness.fuzz.ops.inferred import contents
from opwitness.fuzz.ops.inferred.learning.family import Family
from opwitness.fuzz.ops.inferred.roles import Role
from opwitness.fuzz.ops.inferred.sizes import Taken
from opwitness.fuzz.ops.inferred.template import Template

_MOST_SHAPES = 5
_ROLES = {
    "offsets": "holds offsets from 0 to {}",
    "starts": "holds offsets from 0 up to {}",
    "lengths": "holds lengths that add up to {}",
    "permutation": "is a permutation",
    "data": "holds any values",
}


def sentences(family: Family) -> Iterator[str]:
    """Letters stand for free sizes."""
    own, others = family.own, family.ranks
    shapes = list(_shapes(own, own))
    yield f"Sizes: {', '.join(shapes) or 'none'}."
    if family.shapes:
        changes = ([s for s in _shapes(each, own) if s not in shapes] for each in family.shapes)
        texts = [", ".join(each) for each in changes]
        if len(texts) > _MOST_SHAPES:
            texts[_MOST_SHAPES - 1 :] = [f"and {len(texts) - _MOST_SHAPES + 1} more broadcasts"]
        yield f"Other shapes: {'; '.join(texts)}."
    if others:
        ranks = (
            listing(
                [
                    f"{k} {t.ndim}-D"
                    for k, t in each.tensors.items()
                    if t.ndim != own.tensors[k].ndim
                ]
            )
            for each in others
        )
        yield f"Other ranks: {'; '.join(ranks)}."
    if values := list(_values(own)):
        yield f"Values: {'; '.join(values)}."
    if varied := list(_varied(own)):
        yield f"Varied: {'; '.join(varied)}."
    if limits := [
        f"{name} {_taken(size.taken)}" for name, size in own.relations.named() if size.taken
    ]:
        yield f"The kernel declines all but: {'; '.join(limits)}."
    if held := [*([] if others else ["the ranks"]), *_held(own)]:
        yield f"Held fixed: {'; '.join(held)}."


def _shapes(template: Template, own: Template) -> Iterator[str]:
    relations = template.relations
    ragged = {slot for group in relations.ragged for slot in group}

    def formula(slot: tuple[str, int]) -> str:
        return relations.formula(slot, own.relations) + (" or less" if slot in ragged else "")

    for label, tensor in template.tensors.items():
        yield f"{label}[{', '.join(formula((label, dim)) for dim in range(tensor.ndim))}]"
    for name in _sized_options(template):
        items = ", ".join(formula(slot) for slot in template.options if slot[0] == name)
        yield f"{name}=[{items}]" if isinstance(template.args[name], tuple) else f"{name}={items}"


def _taken(taken: Taken) -> str:
    if taken.only or taken.least == taken.most:
        return f"among {', '.join(map(str, taken.only or [taken.least]))}"
    ends = f"from {taken.least}" + (f" to {taken.most}" if taken.most else "")
    return ends + (f" in steps of {taken.step}" if taken.step > 1 else "")


def _sized_options(template: Template) -> list[str]:
    free = (slot for slot in template.options if not template.relations.is_constant(slot))
    return list(dict.fromkeys(name for name, _ in free))


def _values(template: Template) -> Iterator[str]:
    for label, role in template.roles.items():
        yield f"{label} {_role(template, role)}"
    for label, pattern in template.patterns.items():
        yield f"{label} {contents.WORDS[pattern]}"


def _role(template: Template, role: Role) -> str:
    limits = (str(n) if isinstance(n, int) else template.relations.formula(n) for n in role.sizes)
    limit = listing(list(dict.fromkeys(limits)) or [""])
    if role.kind != "indices":
        return _ROLES[role.kind].format(limit)
    text = f"is from {role.low} {'up to' if role.reaches_size else 'to below'} {limit}"
    text += "" if role.sentinel is None else f", or {role.sentinel}"
    return text + (", and sorted" if role.is_sorted else "")


def _varied(template: Template) -> Iterator[str]:
    for old, dtypes in template.dtypes.items():
        if others := [dtype for dtype in dtypes if dtype != old]:
            yield f"{old} to {listing(others)}"
    for name, values in template.choices.items():
        is_tensor = name in template.tensors
        yield f"{name} also None" if is_tensor else f"{name} among {', '.join(map(repr, values))}"


def _held(template: Template) -> Iterator[str]:
    if fixed := [old for old, dtypes in template.dtypes.items() if len(dtypes) == 1]:
        yield listing(fixed)
    varied = {*template.choices, *_sized_options(template)}
    for parameter in template.schema.parameters:
        value = template.args[parameter.name]
        is_option = parameter.type != "Tensor" or value is None
        follows = parameter.type == "ScalarType" and value in template.dtypes
        if is_option and not follows and parameter.name not in varied:
            yield f"{parameter.name}={value!r:.60}"
