import pytest

from pyg_danrl import DANRLANE, MMDW


@pytest.mark.parametrize(
    ("model", "name", "value"),
    [
        (DANRLANE, "embedding_dim", 0),
        (DANRLANE, "embedding_dim", 1.5),
        (DANRLANE, "hidden_channels", 64),
        (DANRLANE, "activation", "gelu"),
        (DANRLANE, "walk_length", 1),
        (DANRLANE, "num_negative_samples", 0),
        (DANRLANE, "alpha", -1),
        (DANRLANE, "beta", float("inf")),
        (DANRLANE, "chi", 0.5),
        (DANRLANE, "smoothing", 1),
        (DANRLANE, "temperature", 0),
        (DANRLANE, "rank", 0),
        (DANRLANE, "context_size", 99),
        (MMDW, "t", 0),
        (MMDW, "C", 0),
        (MMDW, "lam", float("nan")),
        (MMDW, "eta", -0.1),
        (MMDW, "sparse", "yes"),
    ],
)
def test_an_option_out_of_range_is_refused_with_its_value(data, model, name, value):
    with pytest.raises(ValueError, match=f"'{name}' must be .*got {value!r}"):
        model(data, **{name: value})


def test_unknown_options_are_refused(model_type, data):
    with pytest.raises(TypeError, match="'q'"):
        model_type(data, q=0.5)
