"""Has each autotuned kernel run with one chosen configuration, in place of timing them all."""

from collections.abc import Callable, Mapping
from typing import Any

from opwitness.oracles.triton import internals
from opwitness.oracles.triton.call_state import CallState


def text_of(config: Any) -> str:
    """Its constants. Warps and stages do not change what a kernel means."""
    return ", ".join(f"{name}={value}" for name, value in config.kwargs.items())


def candidates(tuner: Any, args: Any, keywords: Any, wanted: Mapping[str, str]) -> list[Any]:
    """The configurations that the autotuner could choose for these arguments, the wanted first."""
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    configs = tuner.prune_configs(keywords) if len(tuner.configs) > 1 else tuner.configs
    return sorted(configs, key=lambda each: text_of(each) != wanted.get(tuner.base_fn.__name__))


def run_with(tuner: Any, config: Any, args: Any, keywords: Any) -> Any:
    tuner.best_config = config
    if config.pre_hook:
        config.pre_hook({**tuner.nargs, **keywords, **config.all_kwargs()})
    return tuner.fn.run(*args, **keywords, **config.all_kwargs())


def forcing(wanted: Mapping[str, str], original: Callable[..., Any]) -> Callable[..., Any]:
    """An autotuner's `run` on a real device. A kernel that is not named is tuned as usual."""

    def run(tuner: Any, *args: Any, **keywords: Any) -> Any:
        if tuner.base_fn.__name__ not in wanted:
            return original(tuner, *args, **keywords)
        return run_with(tuner, candidates(tuner, args, keywords, wanted)[0], args, keywords)

    return run


def interpreted(call: CallState, tuner: Any, /, *args: Any, **keywords: Any) -> Any:
    """An autotuner's `run` in the interpreter."""
    name, configs = tuner.base_fn.__name__, candidates(tuner, args, keywords, dict(call.config))
    if len(texts := {text_of(each) for each in configs}) > 1:
        call.offered |= {(name, text) for text in texts}
    given = {**tuner.nargs, **keywords}
    restored = {k: given[k].clone() for k in (*tuner.restore_value, *tuner.reset_to_zero)}
    for config in configs:
        if len(tuner.configs) > 1:
            call.chosen[name] = text_of(config)
        try:
            kernel = run_with(tuner, config, args, keywords)
            break
        except internals.CompileTimeAssertionFailure:
            if config is configs[-1]:
                raise
            call.refusal = None  # The autotuner passes over such a configuration.
    has_hooks = tuner.user_defined_pre_hook or tuner.user_defined_post_hook
    unrestored = sorted(getattr(kernel, "updated", set()) - restored.keys())
    if len(tuner.configs) > 1 and unrestored and not (has_hooks or call.samples):
        # Timing runs the kernel on the caller's own tensors before the run that counts.
        for label, contents in restored.items():
            given[label].copy_(contents)
        call.unrestored = unrestored[0]
        kernel = run_with(tuner, config, args, keywords)
    return kernel
