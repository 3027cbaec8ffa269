"""ExecuTorch's kernels, called by name through its registry."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from opwitness.errors import OpwitnessError
from opwitness.kernels_c import toolchain
from opwitness.kernels_c.executorch import kernel_log, stack
from opwitness.kernels_c.executorch.installation import build_shim, find_installation
from opwitness.kernels_c.protocol import Placement
from opwitness.model.case import Case, has_alias, map_tensors, tensors_in
from opwitness.model.dtypes import is_float
from opwitness.model.origin import Binding, ExecuTorchOrigin
from opwitness.model.outcome import Outcome
from opwitness.model.schema import Parameter
from opwitness.model.search_space import SearchSpace
from opwitness.model.tensor import Spec, Tensor, channels_last_spec
from opwitness.oracles.executor import Capabilities, Executor, Request, Results
from opwitness.oracles.loading.user_code import import_quietly
from opwitness.oracles.numerics.default_tolerances import EXECUTORCH
from opwitness.oracles.op_spec import OpSpec
from opwitness.oracles.planning import allocation
from opwitness.oracles.planning.allocation import Specs
from opwitness.oracles.pytorch import internals
from opwitness.oracles.targets.executorch import llama_library
from opwitness.oracles.targets.executorch.bindings import bind_kernels
from opwitness.oracles.targets.native_worker import Worker
from opwitness.oracles.targets.target import Target

# It registers the eager and fake kernels of the quantized ops.
_PYTHON_SIDE = "executorch.exir"
_PROBE = Binding("opwitness::probe", (Parameter("self", "Tensor"), Parameter("offset", "int")))
_HEAP_PROBE = Binding("opwitness::probe_heap", _PROBE.parameters)
_OTHER_ORDER = Outcome(
    "unsupported", message="export makes an output neither contiguous nor channels-last"
)
_HINT = "The folder must hold the runtime, and only one library that registers each kernel."


def load_executorch(place: str) -> Target:
    kernels = ExecuTorchExecutor(Path(place).expanduser() if place else None)
    quantized = (op for op in kernels.ops if op.startswith("quantized_decomposed."))
    return Target(
        f"executorch:{place}" if place else "executorch",
        kernels,
        own_ops=frozenset(filter(internals.has_eager_kernel, quantized)),
        versions=kernels.versions,
        imports=(_PYTHON_SIDE,),
    )


class ExecuTorchExecutor(Executor):
    def __init__(self, folder: Path | None) -> None:
        installation = find_installation(folder)
        is_sanitized = installation.is_sanitized
        compiler = toolchain.cxx_compiler()
        runtimes = toolchain.sanitizer_runtimes(compiler, with_cpp=True) if is_sanitized else ()
        shim = build_shim(installation)
        worker = Worker(shim, runtimes, installation.libraries, _HINT)
        self.sandboxes = [worker.sandbox]
        self._workers = dict.fromkeys((_PROBE.kernel, _HEAP_PROBE.kernel), worker)
        self._workers |= dict.fromkeys(worker.kernel_names, worker)
        llama, unloaded = llama_library.find_library(installation), {}
        try:
            # The probe reads at an offset from an input of 8 bytes, and writes at offset 0.
            for offset in (8, -1, 0):
                self._prove("a guard page", _PROBE, offset)
            if is_sanitized:
                self._prove("ASan", _HEAP_PROBE, 8)
            if llama:
                unloaded = self._add_kernels(llama, shim)
        finally:
            self.close()
        checker = "ASan and guard pages" if is_sanitized else "guard pages"
        self.capabilities = Capabilities(
            checker, plans_outputs=True, takes_any_size=False, default_tolerance=EXECUTORCH
        )
        import_quietly(_PYTHON_SIDE)
        kernels = self._workers.keys() - {_PROBE.kernel, _HEAP_PROBE.kernel}
        self._bindings, unbound = bind_kernels(kernels, installation.package)
        self.left_out = unbound | unloaded
        self.ops, self.versions = frozenset(self._bindings), installation.versions
        sanitizer = ["-fsanitize=address"] if is_sanitized else []
        command = (*compiler, *sanitizer, *installation.command(ExecuTorchOrigin.SOURCE))
        flags = llama_library.link_flags(llama) if llama else ()
        self.origin = llama_library.LlamaOrigin(command, self._bindings, flags)

    def _add_kernels(self, library: Path, shim: Path) -> dict[str, str]:
        """Start the worker for the `llama` kernels, or return why they are left out."""
        try:
            worker = Worker(llama_library.link_with_shim(library, shim), (), [library])
        except OpwitnessError as error:  # It was built for one release of torch.
            return {"llama::*": f"{library.name} does not load: {' '.join(str(error).split())}"}
        self.sandboxes = [*self.sandboxes, worker.sandbox]
        self._workers = dict.fromkeys(worker.kernel_names, worker) | self._workers
        return {}

    def _prove(self, checker: str, probe: Binding, offset: int) -> None:
        case = Case(probe.kernel, ({"self": Tensor.of([1, 2], "float32"), "offset": offset},))
        [[(outcome,)]] = self._run(probe, [Request([case], (), seconds=60)])
        if outcome.status != "memory" and not outcome.mutated:
            raise OpwitnessError(
                f"{checker} missed a planted fault, so its silence would mean nothing"
            )

    @property
    def space(self) -> SearchSpace:
        return SearchSpace(planned=True, dim_orders=True)

    def can_express(self, case: Case) -> bool:
        specs = [tensor.spec for args in case.calls for _, tensor in tensors_in(args)]
        first, parameters = case.first_call, self._bindings[case.op].parameters
        named = [first.get("dtype"), *(first[p.name] for p in parameters if p.type == "ScalarType")]
        dtypes = {*(spec.dtype for spec in specs), *named, *case.plan.dtypes} - {None}
        # A program fixes each tensor's dim order.
        orders = {
            tuple(stack.is_channels_last(t.spec) for _, t in tensors_in(args))
            for args in case.calls
        }
        is_held = dtypes <= stack.SCALAR_TYPES.keys() and all(map(stack.has_dim_order, specs))
        return is_held and len(orders) == 1 and not has_alias(case.first_call)

    def plan(self, needs: Sequence[Specs], case: Case) -> Specs | None:
        """Outputs in the dim order that export gives them; `None` if a rank would change."""
        outputs = allocation.allocate(needs, case.plan)
        ranks = {tuple(len(spec.shape) for spec in specs) for specs in needs}
        if outputs is None or len(ranks) > 1:
            return None
        follows = any(stack.is_channels_last(t.spec) for t in case.tensors.values())
        return tuple(
            _arranged(spec, needed, follows_channels_last=follows)
            for spec, needed in zip(outputs, zip(*needs, strict=True), strict=True)
        )

    def run(self, op: OpSpec, requests: Sequence[Request]) -> Results:
        if op.schema.returned == "scalar":
            requests = [request._replace(outputs=()) for request in requests]
        binding = self._bindings[op.schema.op]
        results = self._run(binding, list(filter(_has_dim_orders, requests)))
        for at, request in enumerate(requests):
            if not _has_dim_orders(request):
                results.insert(at, [(_OTHER_ORDER,) * len(case.calls) for case in request.cases])
            answers = results[at]
            is_refused = all(outcomes[0].status == "rejected" for outcomes in answers)
            if is_refused and self._takes_plainer_form(binding, request):
                answers[:] = [
                    tuple(replace(o, status="unsupported") for o in each) for each in answers
                ]
        return results

    def _takes_plainer_form(self, binding: Binding, request: Request) -> bool:
        """Whether a refusal is only about a float dtype or a dim order, without saying so."""
        case = request.cases[0]
        first = next((label for label in case.tensors), None)

        def plainer(others: str) -> Request:
            def retype(label: str, tensor: Tensor) -> Tensor:
                dtype = "float32" if label == first else others
                return (tensor.astype(dtype) if is_float(tensor.dtype) else tensor).contiguous()

            outputs = [
                Spec.contiguous("float32" if is_float(s.dtype) else s.dtype, s.shape)
                for s in request.outputs
            ]
            calls = (map_tensors(args, retype) for args in case.calls)
            return Request([case.with_calls(*calls)], outputs, request.seconds)

        # The quantized kernels take their scales in float64.
        answers = self._run(binding, [plainer("float32"), plainer("float64")])
        return any(outcomes[0].status != "rejected" for (outcomes,) in answers)

    def _run(self, binding: Binding, requests: Sequence[Request]) -> Results:
        encode = partial(stack.encode_program, binding)
        results = self._workers[binding.kernel].run(
            binding.kernel, requests, encode, Placement.GUARDED
        )
        return [[tuple(map(_interpreted, outcomes)) for outcomes in each] for each in results]


def _interpreted(outcome: Outcome) -> Outcome:
    has_log = "\t" in outcome.message or outcome.status == "rejected"
    return kernel_log.interpret(outcome) if has_log else outcome


def _has_dim_orders(request: Request) -> bool:
    return all(map(stack.has_dim_order, request.outputs))


def _arranged(spec: Spec, needed: Specs, *, follows_channels_last: bool) -> Spec:
    """An output in the dim order of what each call needs."""
    last = channels_last_spec(spec.dtype, spec.shape)
    fits_plain = all(each.same_strides(Spec.contiguous(each.dtype, each.shape)) for each in needed)
    needs_last = all(map(stack.is_channels_last, needed))
    if last and needs_last and (follows_channels_last or not fits_plain):
        return last
    if follows_channels_last and not all(map(stack.is_contiguous, needed)):
        return spec  # A contiguous output here would be a call that export never makes.
    return Spec.contiguous(spec.dtype, spec.shape)
