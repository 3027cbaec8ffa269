"""What the interpreter's checks see in a launch, and what they let pass."""

import pytest
import torch
from triton_support import jit, tl, triton

import opwitness

pytestmark = pytest.mark.extras


def defect_in(launch, inputs=None, **options):
    """The message of the defect that ends the launch, or `None`."""
    from opwitness.oracles.triton.runtime import KernelDefect

    try:
        with opwitness.interpreter(inputs, **options):
            launch()
    except KernelDefect as defect:
        return str(defect)
    return None


def line_of(kernel, text):
    (at,) = [at for at, line in enumerate(kernel.raw_src) if text in line]
    return f"test_triton_checks.py:{kernel.starting_line_number + at}"


@jit
def copy(source, destination, step, loaded, stored, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(source + at * step, mask=at < loaded)
    tl.store(destination + at, values, mask=at < stored)


@pytest.mark.parametrize(
    ("step", "loaded", "stored", "said", "statement"),
    [
        (1, 7, 6, "program (1, 0, 0) loads `source`[6], past the end of `x`", "tl.load"),
        (-1, 6, 6, "program (0, 0, 0) loads `source`[-1], before the start of `x`", "tl.load"),
        (1, 6, 7, "program (1, 0, 0) stores `destination`[6], past the end of a", "tl.store"),
    ],
)
def test_a_stray_access_has_its_program_argument_index_and_line(
    step, loaded, stored, said, statement
):
    x, out = torch.ones(6), torch.zeros(6)
    found = defect_in(lambda: copy[(2,)](x, out, step, loaded, stored, 4), {"x": x})
    assert found.startswith(said) and found.endswith(f"(copy, {line_of(copy, statement)})")


def test_the_gaps_and_the_surroundings_of_an_input_are_outside_it():
    whole, out = torch.arange(12.0), torch.zeros(4)
    x = whole[2:10:2]
    assert defect_in(lambda: copy[(1,)](x, out, 2, 4, 4, 4), {"x": x}) is None
    assert out.tolist() == [2, 4, 6, 8]
    assert "[1], in a gap of `x`" in defect_in(lambda: copy[(1,)](x, out, 1, 4, 4, 4), {"x": x})
    assert "[9], past the end" in defect_in(lambda: copy[(1,)](x, out, 9, 2, 4, 4), {"x": x})


def test_a_launcher_may_read_all_of_an_input_through_a_view_of_its_own():
    x, out = torch.arange(8.0), torch.zeros(4)
    assert defect_in(lambda: copy[(1,)](x[::2], out, 1, 4, 4, 4), {"x": x}) is None


def test_a_pointer_that_lands_in_another_argument_is_still_stray():
    x, out = torch.ones(4), torch.zeros(4)
    distance = (out.data_ptr() - x.data_ptr()) // 4
    assert "loads `source`" in defect_in(lambda: copy[(1,)](x, out, distance, 2, 4, 4))


def test_an_atomic_is_checked_too():
    @jit
    def count(counts, labels):
        tl.atomic_add(counts + tl.load(labels + tl.arange(0, 2)), 1)

    counts, labels = torch.zeros(3, dtype=torch.int32), torch.tensor([2, 3])
    assert "updates `counts`[3]" in defect_in(lambda: count[(1,)](counts, labels))


def test_a_launcher_cannot_catch_a_defect():
    def launch():
        try:
            copy[(1,)](torch.ones(1), torch.ones(4), 1, 4, 4, 4)
        except Exception:
            return

    assert "past the end" in defect_in(launch)


@jit
def share(x, out, flags, HOW: tl.constexpr):
    me = tl.program_id(0)
    mine = tl.load(x + me)
    if HOW == "accumulate":
        tl.store(out, tl.load(out) + mine)
    elif HOW == "overwrite":
        tl.store(out, mine)
    elif HOW == "read the next":
        tl.store(x + me, tl.load(x + (me + 1) % 4))
    elif HOW == "read the last":
        tl.store(out + me, mine + tl.load(out + me - 1, mask=me > 0))
    elif HOW == "clear and add":
        if me == 0:
            tl.store(out, 0.0)
        tl.atomic_add(out, mine)
    elif HOW == "atomic":
        tl.atomic_add(out, mine)
    elif HOW == "same value":
        tl.store(out, tl.load(x))
    elif HOW == "unused read":
        both = tl.load(x + (me + tl.arange(0, 2)) % 4)
        tl.store(x + me, 2 * tl.sum(tl.where(tl.arange(0, 2) == 0, both, 0.0)))
    elif HOW == "scatter":
        tl.store(out + tl.load(flags + me), mine)
    elif HOW == "lock":
        while tl.atomic_cas(flags, 0, 1) == 1:
            pass
        tl.store(out, tl.load(out) + mine)
        tl.atomic_xchg(flags, 0)
    elif HOW == "last one sums":
        tl.store(out + me, mine)
        if tl.atomic_add(flags, 1) == 3:
            tl.store(out, tl.sum(tl.load(out + tl.arange(0, 4))))


def shared(how):
    x, out, flags = torch.tensor([1.0, 2, 4, 8]), torch.zeros(4), torch.zeros(4, dtype=torch.int32)
    return defect_in(lambda: share[(4,)](x, out, flags, how)), out[0].item()


@pytest.mark.parametrize(
    "how", ["accumulate", "overwrite", "read the next", "read the last", "clear and add"]
)
def test_a_race_names_both_programs_and_both_lines(how):
    found, _ = shared(how)
    assert found.count("program (") == 2 and found.count("test_triton_checks.py:") == 2
    assert "depends on which comes first" in found


@pytest.mark.parametrize(
    ("how", "result"),
    [
        ("atomic", 15),
        ("same value", 1),
        ("unused read", 0),
        ("scatter", 8),
        ("lock", 15),
        ("last one sums", 15),
    ],
)
def test_programs_may_share_memory_in_these_ways(how, result):
    assert shared(how) == (None, result)


@jit
def double_rows(x, out, width, WIDE: tl.constexpr, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) if WIDE else tl.program_id(0)
    at = row * width + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at))


@pytest.mark.parametrize("is_wide", [False, True])
def test_an_offset_that_wraps_shows_at_the_end_of_a_grid(is_wide):
    def launch():
        x = torch.zeros(2**21 + 8, 1024, dtype=torch.float16)
        double_rows[(len(x),)](x, torch.empty_like(x), 1024, is_wide, 1024)

    found = defect_in(launch, ends_only=True)
    assert found is None if is_wide else "wrapped at 32 bits" in found


def test_a_grid_has_cudas_limits():
    x = torch.ones(4)
    assert defect_in(lambda: copy[(1, 65_535)](x, x.clone(), 1, 4, 4, 4)) is None
    with pytest.raises(RuntimeError, match="past CUDA's limit of 65,535 in axis 2"):
        defect_in(lambda: copy[(1, 1, 65_536)](x, x.clone(), 1, 4, 4, 4))


def test_a_loop_that_never_ends_is_told_from_one_that_waits():
    @jit
    def spin(flag, WAITS: tl.constexpr):
        while tl.load(flag, volatile=WAITS) == 0:
            pass

    flag = torch.zeros(1, dtype=torch.int32)
    assert "never ends" in defect_in(lambda: spin[(1,)](flag, False))
    with pytest.raises(NotImplementedError, match="a program that waits for a later one"):
        defect_in(lambda: spin[(1,)](flag, True))


def test_a_kernel_that_would_not_compile_is_refused_though_its_branch_is_not_taken():
    @jit
    def widen(x, flag):
        value = tl.load(x)
        if flag > 5:
            value = value.to(tl.float64)
        tl.store(x, value)

    with pytest.raises(triton.CompilationError):
        defect_in(lambda: widen[(1,)](torch.ones(1), 2))


def tuned(**options):
    @triton.autotune([triton.Config({"STEP": 1}), triton.Config({"STEP": 10})], [], **options)
    @jit
    def add_step(x, STEP: tl.constexpr):
        tl.store(x, tl.load(x) + STEP)

    return add_step


@pytest.mark.parametrize(
    ("options", "config", "result"),
    [
        ({"restore_value": ["x"]}, None, 1),
        ({"restore_value": ["x"]}, {"add_step": "STEP=10"}, 10),
        ({}, None, 2),  # Timing has run it once before.
    ],
)
def test_an_autotuned_kernel_runs_with_the_chosen_configuration(options, config, result):
    x = torch.zeros(1)
    assert defect_in(lambda: tuned(**options)[(1,)](x), config=config) is None
    assert x.item() == result


def test_a_launcher_sees_a_gpu_only_inside_the_block():
    x = torch.ones(2)
    with opwitness.interpreter():
        assert x.is_cuda and x.device.type == "cuda" and torch.cuda.is_available()
        assert torch.cuda.get_device_properties(x.device).multi_processor_count > 1
        with torch.cuda.device(x.device):
            made = torch.zeros(2, device=x.device) + x.cuda() + x.to("cuda:0")
    assert made.tolist() == [2, 2] and not made.is_cuda
    assert torch.cuda.is_available.__module__ == "torch.cuda"


def test_a_librarys_wrapper_is_checked_against_its_tensor_and_indexed_from_its_own_address():
    class Tail:
        def __init__(self, base):
            self.dtype, self.unwrap = base.dtype, lambda: base
            self.untyped_storage, self.data_ptr = base.untyped_storage, base[2:].data_ptr

    x = torch.ones(4)
    found = defect_in(lambda: copy[(1,)](Tail(x), torch.ones(4), 1, 4, 4, 4), {"x": x})
    assert "loads `source`[2], past the end of `x`" in found


def test_a_launcher_can_advance_cudas_generator_which_the_cpus_seeds():
    def seed_and_offset():
        torch.default_generator.manual_seed(3)
        with opwitness.interpreter():
            generator = torch.cuda.default_generators[torch.cuda.current_device()]
            state = generator.get_state()
            state.view(torch.int64)[1] += 4
            generator.set_state(state)
            return generator.initial_seed(), generator.get_offset()

    assert seed_and_offset() == seed_and_offset() and seed_and_offset()[1] == 4
