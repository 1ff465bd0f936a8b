import re

import pytest

from piazzi.data.files import options
from piazzi.serve.wording import reworded


@pytest.mark.parametrize("name", [name for name in vars(options) if name.startswith("GIVE_")])
def test_the_readers_remedies_name_controls(name):
    told = reworded(getattr(options, name))
    assert "“" in told and not re.search(r"pz\.|\w=|--\w|`", told)


def test_the_users_own_words_are_left_alone():
    message = "Column 'decimal=3 (--a b)' has '`start`' in row 1."
    assert reworded(f"{message} Give `start`. Or use pz.fit_many.") == f"{message} Give “Start”."


@pytest.mark.parametrize("name", ["family", "None", "start=1", "it's `by`", "pz.fit (--x)"])
def test_a_name_is_left_alone_though_it_is_not_in_quotes(name):
    told = reworded(f"{name} is large. Did you mean {name}? Give `sigma`.", [name], is_cause=True)
    assert told == f"{name} is large. Did you mean {name}? Give “Known σ”."


def test_only_a_cause_begins_with_an_option():
    assert reworded("sigma is at its bound.") == "sigma is at its bound."
    assert reworded("sigma is 0.", is_cause=True) == "“Known σ” is 0."
