import pytest

from tests.reading.support import listed, read_files


@pytest.fixture
def save(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return listed(tmp_path / name)

    return save


@pytest.fixture
def put(tmp_path):
    def put(name, content):
        (path := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return put


@pytest.fixture
def read(save):
    return lambda name, content, **settings: read_files([save(name, content)], **settings)
