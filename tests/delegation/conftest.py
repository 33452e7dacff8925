import pytest

from tests.client.scenarios import BINDINGS


@pytest.fixture(params=BINDINGS)
def binding(request):
    return request.param
