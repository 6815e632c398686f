"""Every pretrained model, or those that COMPILED_TEST_MODELS names, by each route."""

import os

import pretrained
import pytest

NAMES = os.environ.get("COMPILED_TEST_MODELS", "").split() or list(pretrained.MODELS)


@pytest.mark.parametrize("route", pretrained.ROUTES)
@pytest.mark.parametrize("name", NAMES)
def test_matches_eager(name, route, capsys):
    difference, multiple = pretrained.check(name, route)
    with capsys.disabled():
        print(f"\n{name:12}{route:8}{difference:.1e} {multiple:.1f}x ", end="")
