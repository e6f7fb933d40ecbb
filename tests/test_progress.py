import pytest
from tqdm import tqdm

from pyg_danrl import DANRLANE, MMDW, LinkPredictor, progress


@pytest.mark.parametrize("model", [DANRLANE, MMDW, LinkPredictor])
@pytest.mark.parametrize("show", [False, True])
def test_a_long_set_up_names_its_stages(data, model, show, monkeypatch, capsys):
    def at_once(**options):
        return tqdm(**options | {"mininterval": 0, "delay": 0})

    monkeypatch.setattr(progress, "tqdm", at_once)
    model(data, 8, progress=show)
    assert ("stage 1, " in capsys.readouterr().err) == show
