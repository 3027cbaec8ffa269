"""Finds out what may vary in an example, by asking the op about calls that are like it."""

from opwitness.fuzz.ops.inferred.learning import integers, options
from opwitness.fuzz.ops.inferred.learning.family import Family
from opwitness.fuzz.ops.inferred.learning.kernel_limits import with_kernel_limits
from opwitness.fuzz.ops.inferred.learning.questions import Questions
from opwitness.fuzz.ops.inferred.learning.ranks import in_other_ranks
from opwitness.fuzz.ops.inferred.learning.relations import learn_relations, measure_sizes
from opwitness.fuzz.ops.inferred.learning.unit_sizes import with_other_unit_sizes
from opwitness.fuzz.ops.inferred.learning.windows import with_shorter_windows
from opwitness.fuzz.ops.inferred.template import Template


def learn(example: Template, questions: Questions, hints: options.Hints) -> Family:
    """Nothing is learned from an example that the op does not answer."""
    given = example
    if questions.is_reference:
        example = integers.with_safe_roles(example, questions)
    if (start := questions.small_sizes(example)) is None:
        return Family(given)
    if questions.is_reference or not example.is_rigid:
        example = example.changed(relations=learn_relations(example, questions, start))
    example = options.with_dtypes(example, questions, hints)
    if questions.is_reference:
        example = integers.with_ranges(example, questions)
        example = options.with_choices(example, questions, hints.words)
    else:
        example = options.with_checked_choices(example, questions)
    example = measure_sizes(example, questions)
    if questions.is_reference:
        example = with_kernel_limits(example, questions)
    if example.is_rigid:
        return Family(example)
    ranks = in_other_ranks(example, questions)
    if not questions.is_reference:
        return Family(example, ranks)
    shapes = with_shorter_windows(example, questions) + with_other_unit_sizes(example, questions)
    return Family(example, ranks, shapes)
