import logging

import pytest
from hypothesis import HealthCheck, settings

from ambiset.cli import main
from tests.support import CommandResult

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Run a command in an empty directory."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return CommandResult(stop.value.code, *capsys.readouterr())

    yield run
    logging.getLogger("ambiset").handlers.clear()
    logging.getLogger("ambiset").setLevel(logging.NOTSET)


@pytest.fixture
def skip_figures(monkeypatch):
    """Leave figures out of reports, since drawing them takes most of a small run's time."""
    monkeypatch.setattr("ambiset.result.report._render_svg", lambda figure: "")
