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
