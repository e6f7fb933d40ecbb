import matplotlib
import pytest
import torch

from pyg_danrl import plots

matplotlib.use("agg")


def test_each_class_is_drawn_apart_in_its_own_colour(monkeypatch):
    monkeypatch.setattr(plots, "MAX_POINTS", 40)
    y = torch.arange(60) % 2
    figure = plots.plot_embeddings(torch.eye(2)[y] + 0.01 * torch.randn(60, 2), y)
    a, b = (torch.tensor(points.get_offsets().data) for points in figure.axes[0].collections)
    assert len(a) + len(b) == 40
    assert torch.cdist(a, b).min() > torch.cdist(a, a).mean()


def test_the_history_has_a_panel_for_each_series(data, model_type):
    model = model_type(data, 8)
    with pytest.raises(ValueError, match=r"fit\(\)"):
        plots.plot_history(model)
    figure = plots.plot_history(model.fit(3))
    assert len(figure.axes) == len(model.history[0])
    assert list(figure.axes[0].lines[0].get_ydata()) == [step["loss"] for step in model.history]
