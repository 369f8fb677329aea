"""What an author's editor or notebook asks of the public names."""

import inspect
import pydoc

import pytest

import ambiset

DEFINED = [
    member
    for member in map(vars(ambiset).get, ambiset.__all__)
    if inspect.isclass(member) or inspect.isfunction(member)
]


@pytest.mark.parametrize("member", DEFINED, ids=lambda member: member.__name__)
def test_help_and_signatures_need_no_name_that_only_type_checkers_see(member):
    assert member.__name__ in pydoc.render_doc(member)
    for method in filter(inspect.isfunction, list(vars(member).values())):
        inspect.signature(method)  # evaluates its annotations
