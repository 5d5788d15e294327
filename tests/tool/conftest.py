from tests.upgrade.conftest import old  # noqa: F401
