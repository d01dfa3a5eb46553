"""Answers that were released stay as they were, and so do those of saved files."""

import json

import numpy as np
import pytest
from released import ANSWERS, CASES, DATA, answers

STORED = json.loads(ANSWERS.read_text())


@pytest.mark.parametrize("name", CASES)
def test_released_answers_are_kept(name):
    found, stored, changed = answers(name), STORED[name], {}
    assert found["names"] == stored["names"]
    for key, (tolerance, unit) in CASES[name][2].items():
        expected = np.array(stored[key])
        assert found[key].shape == expected.shape, key
        allowed = tolerance * np.abs(stored[unit]).T  # transposed, a row's sd serves both its ends
        same = np.isclose(found[key].T, expected.T, rtol=0, atol=np.nan_to_num(allowed, posinf=0))
        if not np.all(same | (np.isnan(found[key]) & np.isnan(expected)).T):
            changed[key] = {"now": found[key].tolist(), "released": stored[key]}
    assert not changed


def test_every_file_of_format_1_has_stored_answers():
    assert {path.stem for path in DATA.glob("format-1*.priorfit")} <= set(STORED)
