"""Finds out what may vary in an example, by asking the op about calls that are like it."""

from opwitness.fuzz.ops.inferred.learning import integers, options
from opwitness.fuzz.ops.inferred.learning.kernel_limits import with_kernel_limits
from opwitness.fuzz.ops.inferred.learning.questions import Questions
from opwitness.fuzz.ops.inferred.learning.ranks import in_other_ranks
from opwitness.fuzz.ops.inferred.learning.relations import learn_relations, measure_sizes
from opwitness.fuzz.ops.inferred.template import Template


def learn(example: Template, questions: Questions, hints: options.Hints) -> list[Template]:
    """A template for the example's ranks, and one for each other set of ranks that works alike.

    Empty if the op does not answer the example.
    """
    if questions.is_reference:
        example = integers.with_safe_roles(example, questions)
    if (start := questions.small_sizes(example)) is None:
        return []
    if questions.is_reference or not example.is_rigid:
        example = example.changed(relations=learn_relations(example, questions, start))
    example = options.with_dtypes(example, questions, hints)
    if questions.is_reference:
        example = integers.with_ranges(example, questions)
        example = options.with_choices(example, questions, hints.words)
    example = measure_sizes(example, questions)
    if questions.is_reference:
        example = with_kernel_limits(example, questions)
    others = [] if example.is_rigid else in_other_ranks(example, questions)
    return [example, *others]
