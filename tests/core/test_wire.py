import io
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

from lightning_ga.core import wire

TENSORS = {
    "matrix": torch.rand(3, 5),
    "slice": torch.arange(1000)[7:9],
    "transposed": torch.rand(3, 5).T,
    "number": torch.tensor(2),
    "empty": torch.zeros(0, 4),
    "bfloat16": torch.rand(3).bfloat16(),
    "bool": torch.tensor([True, False, True]),
    "sparse": torch.eye(3).to_sparse(),
}


def sent(value):
    wire.send(pipe := io.BytesIO(), "head", wire.dumps(value))
    return pipe.getvalue()


def test_tensors_of_every_kind_arrive_equal_and_aligned():
    head, parts = wire.receive(io.BytesIO(sent(TENSORS)))
    arrived = wire.loads(parts)
    assert head == "head"
    torch.testing.assert_close(arrived, TENSORS, rtol=0, atol=0)
    assert [arrived[name].data_ptr() % 64 for name in ("matrix", "slice", "bool")] == [0, 0, 0]


def test_a_slice_travels_without_the_rest_of_its_tensor():
    assert len(sent(torch.rand(100_000)[:4])) < 1000


def test_a_message_that_is_cut_short_is_noticed():
    with pytest.raises(EOFError):
        wire.receive(io.BytesIO(sent(torch.rand(100))[:-1]))


def test_a_loaders_worker_gets_a_class_of_the_script_that_this_process_cannot_name():
    rows = type("Rows", (), {"__module__": "__main__", "__len__": lambda self: 3})()
    wire.let_multiprocessing_send_scripts()
    assert len(ForkingPickler.loads(ForkingPickler.dumps(rows))) == 3
