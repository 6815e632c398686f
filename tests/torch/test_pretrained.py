"""Two small pretrained models. `make check-pretrained` has them all."""

import pretrained
import pytest


@pytest.mark.parametrize("route", pretrained.ROUTES)
@pytest.mark.parametrize("name", ["mobilenet", "minilm"])
def test_matches_eager(name, route):
    pretrained.check(name, route)
