import functools
import http.server
import os
import threading
from pathlib import Path

import lightning as L
import pytest
import torch

import lightning_ga
from lightning_ga import InputError, zoo
from tests.support import evolve, free_port, write_idx

SHARED = os.environ.get("LIGHTNING_GA_DATA")


@pytest.fixture(autouse=True)
def no_shared_data(monkeypatch):
    monkeypatch.delenv("LIGHTNING_GA_DATA", raising=False)


@pytest.fixture
def nowhere():
    return f"http://127.0.0.1:{free_port()}"


@pytest.fixture
def mirror(tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path / "served")
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_lenet4_is_the_papers_network():
    torch.manual_seed(0)
    module = zoo.LeNet4()
    assert sum(each.numel() for each in module.parameters()) == 431_080
    assert module.dense1.weight.abs().max().item() == pytest.approx((3 / 800) ** 0.5, rel=1e-3)
    assert not module.conv1.bias.any()


@pytest.mark.parametrize("model", [zoo.LeNet4, zoo.SmallLeNet, zoo.MLP])
def test_the_zoo_is_ordinary_lightning_code(model, tmp_path, nowhere):
    write_idx(tmp_path)
    trainer = L.Trainer(max_epochs=1, logger=False, enable_checkpointing=False, enable_progress_bar=False, devices=1)
    module, data = model(), zoo.MNIST(root=tmp_path, mirror=nowhere)
    trainer.fit(module, data)
    assert "val_loss" in trainer.callback_metrics
    assert set(trainer.test(module, data, verbose=False)[0]) == {"test_loss", "test_accuracy"}


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize(
    ("kind", "place"),
    [
        (zoo.MNIST, "root"),
        (zoo.MNIST, "root/MNIST/raw"),
        (zoo.MNIST, "shared/mnist"),
        (zoo.FashionMNIST, "root/FashionMNIST/raw"),
        (zoo.FashionMNIST, "shared/fashion-mnist"),
        (zoo.FashionMNIST, "cache/lightning-ga/fashion-mnist"),
    ],
)
def test_data_is_found_in_each_place(kind, place, gzipped, tmp_path, monkeypatch, nowhere):
    images = write_idx(tmp_path / place, gzipped=gzipped)
    monkeypatch.setenv("LIGHTNING_GA_DATA", "shared")
    (x, _), _ = kind(root="root", mirror=nowhere).read()
    assert torch.equal(x, torch.from_numpy(images)[:, None] / 256)


def test_mnist_is_never_taken_for_fashion_mnist(tmp_path, nowhere):
    write_idx(tmp_path / "root/MNIST/raw")
    with pytest.raises(InputError, match="fashion-mnist: found no"):
        zoo.FashionMNIST(root="root", mirror=nowhere).read()


def test_data_is_downloaded_once(tmp_path, mirror, nowhere):
    write_idx(tmp_path / "served")
    assert torch.equal(zoo.MNIST(mirror=mirror).read()[1][1], zoo.MNIST(mirror=nowhere).read()[1][1])


def test_a_bad_download_is_not_kept(tmp_path, mirror):
    write_idx(tmp_path / "served")
    (tmp_path / "served/train-images-idx3-ubyte.gz").write_text("<html>Please log in</html>")
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte.gz failed: it is truncated or damaged"):
        zoo.MNIST(mirror=mirror).read()
    assert not list(tmp_path.glob("cache/**/*ubyte*"))


def test_missing_data_names_the_file_the_folders_and_the_remedy(tmp_path, nowhere):
    write_idx(tmp_path / "root")
    (tmp_path / "root/t10k-labels-idx1-ubyte.gz").unlink()
    with pytest.raises(
        InputError, match=r"found no t10k-labels-idx1-ubyte .*Folders searched: root.*cache.*Put the four"
    ):
        zoo.MNIST(root="root", mirror=nowhere).read()


@pytest.mark.parametrize("gzipped", [False, True])
@pytest.mark.parametrize("size", [0, 10, 1000])
def test_a_truncated_file_is_named(gzipped, size, tmp_path, nowhere):
    write_idx(tmp_path, gzipped=gzipped)
    os.truncate(next(tmp_path.glob("train-images*")), size)
    with pytest.raises(InputError, match=r"train-images-idx3-ubyte.*truncated.*Folders searched.*Replace the file"):
        zoo.MNIST(root=tmp_path, mirror=nowhere).read()


@pytest.mark.parametrize(("fitness", "training"), [({"metric": "error", "split": "train"}, 1438), ({}, 1295)])
def test_validation_data_is_held_out_of_training_only_when_it_is_used(fitness, training):
    class Counting(zoo.MLP):
        def on_train_start(self):
            assert len(self.trainer.train_dataloader.dataset) == training

    assert evolve(lambda: Counting(64), zoo.Digits, fitness=fitness, stop={"generations": 1}).result["individuals"] == 4


@pytest.mark.skipif(not SHARED, reason="needs MNIST under $LIGHTNING_GA_DATA")
def test_lenet4_learns_all_of_mnist(nowhere):
    data = {"init_args": {"root": str(Path(SHARED, "mnist")), "mirror": nowhere}}
    overrides = ["method.phi=300", "tracking=false", "executor={name: serial, threads: 1}"]
    best = lightning_ga.evolve(config="baseline.yaml", data=data, overrides=overrides, progress=False).result["best"]
    assert best["train_error"] < 0.07
    assert best["test_error"] < 0.07
    assert best["train_error"] * 60_000 == pytest.approx(round(best["train_error"] * 60_000))
