"""Ways to define, interpret and compile small Triton kernels."""

import itertools
import linecache
import math
import tempfile
import textwrap

import pytest
import torch

import opwitness

triton = pytest.importorskip("triton")
tl = triton.language
libdevice = pytest.importorskip("triton.language.extra.libdevice")
internals = pytest.importorskip("opwitness.oracles.triton.internals")

NAN, INF = math.nan, math.inf
_numbers = itertools.count()


def jit(function):
    """Triton forgets it, or else every other test of the process would run as one with kernels."""
    kernel = triton.jit(function)
    del triton.runtime.jit._triton_jit_function_registry[f"{kernel.module}:{kernel.__qualname__}"]
    return kernel


def kernel_of(parameters, body, **names):
    source = f"def kernel({parameters}):\n{textwrap.indent(textwrap.dedent(body), '    ')}\n"
    file = f"<kernel {next(_numbers)}>"
    linecache.cache[file] = len(source), None, source.splitlines(keepends=True), file
    scope = {"__name__": __name__, "tl": tl, "libdevice": libdevice, **names}
    exec(compile(source, file, "exec"), scope)
    return jit(scope["kernel"])


def run(kernel, *args, grid=(1,), **keywords):
    with opwitness.interpreter():
        kernel[grid](*args, **keywords)


def compiled(kernel, *args, capability=89, **keywords):
    """The texts of the compiler's stages, for arguments that are specialized as in a launch."""
    with opwitness.interpreter():
        bound = internals.binder_of(kernel)(args, keywords)
    _, *parts = kernel._pack_args(internals._backend, keywords, *bound[1:3], bound.options)
    target = triton.backends.compiler.GPUTarget("cuda", capability, 32)
    with tempfile.TemporaryDirectory() as folder, triton.knobs.cache.scope():
        triton.knobs.cache.dir = folder
        return dict(triton.compile(triton.compiler.ASTSource(kernel, *parts), target=target).asm)


def launch_of(expression, like, *, programs=0, **given):
    """A kernel and its arguments. It stores `expression`, in which a tensor's name is its block.

    With `programs`, the first axis of every tensor counts those.
    """
    tensors = {k: v.contiguous() for k, v in given.items() if isinstance(v, torch.Tensor)}
    out = torch.empty(like.shape, dtype=like.dtype)

    def pointers(name, tensor):
        shape = tuple(tensor.shape[bool(programs) :])
        lanes = f" + tl.arange(0, {math.prod(shape)}).reshape({shape})" if shape else ""
        return f"{name}_ptr + tl.program_id(0) * {math.prod(shape)}{lanes}"

    lines = [f"{name} = tl.load({pointers(name, each)})" for name, each in tensors.items()]
    lines += [
        f"result = {expression}",
        "tl.static_assert(result.dtype.primitive_bitwidth == BITS, 'the result has another type')",
        f"tl.store({pointers('out', out)}, result)",
    ]
    names = {k: v for k, v in given.items() if k not in tensors}
    bits = tl.constexpr(1 if out.dtype == torch.bool else 8 * out.element_size())
    parameters = ", ".join(f"{name}_ptr" for name in ("out", *tensors))
    return kernel_of(parameters, "\n".join(lines), BITS=bits, **names), out, *tensors.values()


def check(expression, expected, *, programs=0, rtol=0.0, atol=0.0, **given):
    """Asserts the value, and gives what `compiled` takes."""
    launch = launch_of(expression, expected, programs=programs, **given)
    run(*launch, grid=(programs or 1,))
    assert_same(launch[1], expected, rtol, atol, expression)
    return launch


def assert_same(actual, expected, rtol=0.0, atol=0.0, about=""):
    if not expected.is_floating_point():
        assert actual.tolist() == expected.tolist(), about
        return
    torch.testing.assert_close(
        actual.double(),
        expected.double(),
        rtol=rtol,
        atol=atol,
        equal_nan=True,
        msg=lambda said: f"{about}: {said}\n{actual}\n{expected}",
    )


def floats(*numbers, dtype=torch.float32):
    return torch.tensor(numbers, dtype=torch.float64).to(dtype)


def ints(*numbers, dtype=torch.int32):
    return torch.tensor(numbers, dtype=dtype)


def whole_numbers(*shape, dtype=torch.float32, most=8, seed=0):
    """Small enough that no order of adding them rounds."""
    generator = torch.Generator().manual_seed(seed)
    return torch.randint(-most, most + 1, shape, generator=generator).to(dtype)
