import pytest

from support.browser import chosen_browser


@pytest.fixture(scope="package")
def browser():
    with chosen_browser() as running:
        yield running
