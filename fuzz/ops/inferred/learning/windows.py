"""Finds windows that are shorter than the example's, where padding has hidden them."""

import dataclasses

from opwitness.fuzz.ops.inferred.learning.questions import Questions, moved
from opwitness.fuzz.ops.inferred.template import Template


def with_shorter_windows(template: Template, questions: Questions) -> list[Template]:
    """The template with each window as short as can be, if that differs and the kernel takes it.

    A padded input of 1 fits a window of 3, so the two are learned as `a+b-1` and `b+2`.
    """
    relations, values = template.relations, questions.distinct_values(template)
    for size in template.relations.free:
        longer = [slot for slot in size.adds if relations.base[slot] > 1]
        if 0 < len(longer) < len(size.adds):
            base = moved(relations.base, longer, plus=1 - min(relations.base[s] for s in longer))
            lowered = dataclasses.replace(relations, base=base)
            points = (lowered.at(each) for each in (values, [1] * len(values)))
            if all(questions.accepts(template, sizes) for sizes in points):
                relations = lowered
    if relations is template.relations or questions.refuses(template.at(relations.at(values))):
        return []
    return [template.changed(relations=relations)]
