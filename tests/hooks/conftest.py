import textwrap

import pytest


@pytest.fixture
def write(tmp_path):
    def write(source, name="site.py"):
        path = tmp_path / name
        path.write_text(textwrap.dedent(source).lstrip("\n"))
        return path

    return write
