"""A case as a model with one op: which tensors are its inputs, and which sizes are dynamic."""

from collections.abc import Sequence

from opwitness.model import argument_roles
from opwitness.model.case import Args, Case, tensors_in, upper_bounds
from opwitness.model.dtypes import is_float


def parameter_labels(case: Case) -> list[str]:
    """The tensors that the model holds, and so is not given."""
    if case.plan.lowering not in ("frozen", "trainable"):
        return []
    given = case.tensors.items()
    return [label for label, _ in given if argument_roles.is_module_state(label)]


def with_one_set_of_parameters(cases: Sequence[Case]) -> list[Case]:
    """Give every call the first one's parameters where they fit, as one program holds them."""
    first, held = cases[0].first_call, parameter_labels(cases[0])

    def shared(args: Args) -> Args:
        return args | {name: first[name] for name in held if args[name].shape == first[name].shape}

    return [case.with_calls(*map(shared, case.calls)) for case in cases]


def is_trained(case: Case, label: str) -> bool:
    is_learnt = argument_roles.is_learned(label) and is_float(case.first_call[label].dtype)
    return case.plan.lowering == "trainable" and is_learnt


def input_labels(case: Case) -> list[str]:
    held = parameter_labels(case)
    return [label for label in case.tensors if label not in held]


def dynamic_dims(case: Case) -> dict[str, dict[int, int]]:
    """For each input, the upper bound of every dimension that is not the same throughout."""
    bounds, shapes = upper_bounds(case), [dict(tensors_in(args)) for args in case.calls]
    dims = {}
    for label in input_labels(case):
        least = map(min, bounds[label], *(call[label].shape for call in shapes))
        dims[label] = {
            dim: bounds[label][dim] for dim, n in enumerate(least) if n != bounds[label][dim]
        }
    return dims


def has_one_program(case: Case) -> bool:
    """Whether a single export can serve all its calls. A trace takes dynamic sizes to exceed 1."""
    dims, held = dynamic_dims(case), parameter_labels(case)

    def constants(call: int) -> str:
        args = case.calls[call]
        labels = {label.partition("[")[0] for label, _ in tensors_in(args)} - set(held)
        orders = [tensor.spec.is_channels_last for _, tensor in tensors_in(args)]
        return repr([orders, *(value for name, value in args.items() if name not in labels)])

    sizes = [
        tensor.shape[dim]
        for args in case.calls
        for label, tensor in tensors_in(args)
        for dim in dims.get(label, ())
    ]
    return len(set(map(constants, range(len(case.calls))))) == 1 and min(sizes, default=2) > 1
