"""Adds to the list of PyTorch's own defects that comes with opwitness.

    python -m benchmarks.record_pytorch_defects --cases 600 [OP...]

It searches eager and fake, and keeps each defect whose witness is fully shrunk and always fails.
Empty the file first to start anew, as after a change of the pinned torch.
"""

import argparse
import os
import secrets

import msgspec

from opwitness.system.environment import restart_for_running_cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", metavar="OP")
    parser.add_argument("--cases", type=int, default=600, help="for each op")
    options = parser.parse_args()
    restart_for_running_cases()

    from opwitness.fuzz.corpus.pytorch_defects import FILE, PyTorchDefect, all_defects
    from opwitness.fuzz.engine.campaign import Campaign
    from opwitness.fuzz.engine.jobs import WorkerContext
    from opwitness.fuzz.engine.scheduler import Budget
    from opwitness.fuzz.ops.registry import all_ops, select_ops
    from opwitness.model.case_file import CaseFile, format_case_file
    from opwitness.model.events import Found
    from opwitness.model.paths import DECOMPOSITION
    from opwitness.oracles import startup
    from opwitness.oracles.runner import Runner
    from opwitness.oracles.targets.target import Target

    class EagerAndFake(Runner):
        @property
        def executors(self):
            return {path: each for path, each in super().executors.items() if path != DECOMPOSITION}

    startup.prepare()
    # As for a library of ops, none of PyTorch's paths is under test.
    target = Target("torch", ops=frozenset(all_ops()))
    ops = {op.name: op for op in select_ops(options.patterns, target)}
    space = msgspec.structs.replace(target.space, symbolic=False)
    budget = Budget(secrets.randbits(32), cases=options.cases, jobs=len(os.sched_getaffinity(0)))
    defects = {each.description.signature.id: each for each in all_defects()}
    for event in Campaign(WorkerContext(EagerAndFake(target), ops, space=space), budget).run():
        if isinstance(event, Found) and (found := event.finding).description and found.rate == 1:
            for replaced in event.replaces:
                defects.pop(replaced, None)
            text = format_case_file(CaseFile(found.case, found.schema))
            compact = msgspec.json.format(text, indent=-1)
            defects[found.signature.id] = PyTorchDefect(found.description, compact)
    ordered = sorted(defects.items(), key=lambda e: (e[1].description.signature.symptom.key, e[0]))
    FILE.write_bytes(msgspec.json.Encoder().encode_lines([each for _, each in ordered]))
    print(f"{len(ordered)} defects are in {FILE.name}")


if __name__ == "__main__":
    main()
