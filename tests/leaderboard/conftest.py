import pytest


@pytest.fixture
def board(tmp_path, monkeypatch):
    """The default board of an empty working folder. It does not exist yet."""
    monkeypatch.chdir(tmp_path)
    return tmp_path / "leaderboard"
