import pytest
import torch
from torch import nn

import lightning_ga
from lightning_ga.core.settings import LayerFilter
from lightning_ga.worker.checks.discovery import discover
from tests import modules as m
from tests.support import small


def layers_of(module):
    return discover(module, list(module.parameters()), {}, LayerFilter())


def surveyed(model, data=m.Points, **settings):
    info = lightning_ga.check(model, data, **small(**settings))
    return {each.name: (each.units, sorted(each.owners)) for each in info.layers}, info


def with_unit_from(base, donor, layer, unit):
    base.load_state_dict(
        layer.blend(base.state_dict(), donor.state_dict(), torch.arange(layer.units) == unit), strict=False
    )
    return base


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.Linear(4, 6), (3, 4)),
        (lambda: nn.Conv1d(4, 6, 2), (3, 4, 5)),
        (lambda: nn.Conv2d(4, 6, 2, groups=2), (3, 4, 5, 5)),
        (lambda: nn.Conv3d(4, 6, 2), (3, 4, 3, 3, 3)),
        (lambda: nn.ConvTranspose1d(6, 6, 2), (3, 6, 5)),
        (lambda: nn.ConvTranspose2d(4, 6, 2, groups=2), (3, 4, 5, 5)),
        (lambda: nn.utils.parametrizations.weight_norm(nn.Linear(4, 6)), (3, 4)),
        (lambda: nn.RNNCell(4, 6), (3, 4)),
        (lambda: nn.GRUCell(4, 6), (3, 4)),
        (lambda: nn.LSTMCell(4, 6), (3, 4)),
        (lambda: nn.GRU(4, 6), (1, 4)),
        (lambda: nn.LSTM(4, 6), (1, 4)),
    ],
)
@pytest.mark.parametrize("unit", [0, 4])
def test_a_unit_is_all_that_makes_one_output_channel(make, shape, unit):
    def outputs(module):
        result = module(x)
        return result[0] if isinstance(result, tuple) else result

    torch.manual_seed(0)
    base, donor, x = make(), make(), torch.randn(shape)
    (layer,) = layers_of(base)
    expected = outputs(base).detach().clone()
    expected[:, unit] = outputs(donor)[:, unit]
    assert layer.units == 6
    assert set(layer.owners) == set(base.state_dict())
    torch.testing.assert_close(outputs(with_unit_from(base, donor, layer, unit)), expected)


def test_an_attention_unit_is_one_head():
    torch.manual_seed(0)
    base, donor = (nn.MultiheadAttention(12, 3, add_bias_kv=True) for _ in range(2))
    x = torch.randn(5, 12)
    heads, projection = layers_of(base)
    expected = base(x, x, x, average_attn_weights=False)[1].detach().clone()
    expected[1] = donor(x, x, x, average_attn_weights=False)[1][1]
    torch.testing.assert_close(with_unit_from(base, donor, heads, 1)(x, x, x, average_attn_weights=False)[1], expected)
    assert (heads.units, projection.name, projection.units) == (3, "out_proj", 12)


def test_each_level_and_direction_of_an_rnn_is_a_layer():
    layers = layers_of(nn.LSTM(4, 6, num_layers=2, bidirectional=True, proj_size=3))
    assert [(each.name, each.units, len(each.owners)) for each in layers] == [
        (name, 6, 5) for name in ("l0", "l0_reverse", "l1", "l1_reverse")
    ]


def test_a_norm_joins_the_layer_that_feeds_it():
    layers, info = surveyed(m.ConvNet)
    statistics = ["bias", "running_mean", "running_var", "weight"]
    for n, units in ((1, 4), (2, 6)):
        assert layers[f"conv{n}"] == (
            units,
            [f"conv{n}.bias", f"conv{n}.weight", *(f"norm{n}.{k}" for k in statistics)],
        )
    assert info.untouched == ("norm1.num_batches_tracked", "norm2.num_batches_tracked")


def test_a_norm_after_a_sum_stands_alone_and_bare_parameters_evolve():
    layers, _ = surveyed(m.Attention, m.DictPoints)
    assert layers["block.norm1"] == (8, ["block.norm1.bias", "block.norm1.weight"])
    assert layers["position"] == (2, ["position"])
    assert layers["temperature"] == (1, ["temperature"])


def test_tied_weights_are_one_layer():
    layers, _ = surveyed(m.TiedLanguageModel, m.Text)
    assert layers["embedding"] == (12, ["embedding.weight", "head.bias", "head.weight"])
    assert "head" not in layers


def test_frozen_parameters_and_constant_buffers_are_left_alone():
    layers, info = surveyed(m.FrozenBackbone)
    assert set(layers) == {"head.0", "head.2"}
    assert {"scale", "backbone.0.weight", "backbone.1.running_var"} <= set(info.untouched)


def test_a_parameter_in_no_optimizer_counts_as_frozen():
    class HeadOnly(m.Classifier):
        def configure_optimizers(self):
            return torch.optim.SGD(self.net[2].parameters(), 0.1)

    assert set(surveyed(HeadOnly)[0]) == {"net.2"}


def test_patterns_narrow_what_evolves():
    assert set(surveyed(m.ConvNet, layers={"include": "head"})[0]) == {"head"}
    layers, _ = surveyed(m.ConvNet, layers={"exclude": ["conv*", "norm?", "*.bias"]})
    assert layers == {"head": (3, ["head.weight"])}
    with pytest.raises(lightning_ga.InputError, match=r"layers.include: 'haed' matches nothing. Did you mean 'head'"):
        surveyed(m.ConvNet, layers={"include": "haed"})
    with pytest.raises(lightning_ga.InputError, match="No layer can evolve"):
        surveyed(m.ConvNet, layers={"exclude": "*"})
