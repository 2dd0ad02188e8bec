"""Each function gives the tensors of a training, a validation and a test split."""

import functools
import importlib.util
from pathlib import Path

import joblib
import pandas as pd
import platformdirs
import torch
from torch.nn import functional

from lightning_ga import zoo

BERT = "google/bert_uncased_L-2_H-128_A-2"
TOPICS = ("computers", "definitions", "science", "politics", "work", "songs-poems", "art", "law")
_on_disk = joblib.Memory(platformdirs.user_cache_path("lightning-ga") / "benchmarks", verbose=0).cache


def cached(read):
    stored = _on_disk(read)
    return functools.cache(functools.wraps(read)(lambda: stored()))


def _split(tensors, *sizes, shuffle=True):
    count = len(tensors[0])
    order = torch.randperm(count, generator=torch.Generator().manual_seed(0)) if shuffle else torch.arange(count)
    return [tuple(each[rows] for each in tensors) for rows in order.split([*sizes, count - sum(sizes)])]


@cached
def diamonds():
    """The table of diamonds that ships with plotnine. The target is the standardised logarithm of the price."""
    table = pd.read_csv(Path(importlib.util.find_spec("plotnine").origin).parent / "data" / "diamonds.csv")
    columns = pd.get_dummies(table).astype("float32")
    price, inputs = torch.tensor(columns.pop("price").to_numpy()).log()[:, None], torch.tensor(columns.to_numpy())
    splits = _split([inputs.contiguous(), price], 40_000, 5_000)
    scales = [torch.std_mean(each, 0) for each in splits[0]]
    return [
        tuple(((each - mean) / spread).clamp(-5, 5) for each, (spread, mean) in zip(split, scales, strict=True))
        for split in splits
    ]


@functools.cache
def clothes():
    """Fashion-MNIST (H. Xiao, K. Rasul and R. Vollgraf)."""
    train, test = zoo.FashionMNIST().read()
    return [*_split(train, 48_000, 5_000)[:2], test]


@cached
def small_clothes():
    """5,000 of those images at 14×14, on which a network overfits."""
    sizes = zip(clothes(), (5_000, 2_000, None), strict=True)
    return [(functional.avg_pool2d(x[:size], 2).flatten(1), y[:size].clone()) for (x, y), size in sizes]


@cached
def signals():
    """MNIST-1D (S. Greydanus and D. Kobak): sequences of 40 values."""
    from mnist1d.data import get_dataset_args, make_dataset

    settings = get_dataset_args()
    settings.num_samples, settings.train_split = 10_010, 0.9995
    made = make_dataset(settings)
    return _split([torch.tensor(made["x"], dtype=torch.float32)[:, None], torch.tensor(made["y"])], 4_000, 1_500)


@cached
def characters():
    """The next character after each 12 of the topics of Python's own help, in consecutive splits."""
    from pydoc_data.topics import topics

    text = " ".join(" ".join(topics[name] for name in sorted(topics)).split())
    windows = torch.tensor(list(text.encode("ascii", "replace"))).unfold(0, 13, 13)
    return _split([windows[:, :-1], windows[:, -1]], len(windows) - 7_000, 2_000, shuffle=False)


@cached
def fortunes():
    """The first 32 tokens of each saying in eight files of Debian's `fortunes`. The label is the file."""
    from transformers import AutoTokenizer

    files = [Path("/usr/share/games/fortunes", each).read_text().split("\n%\n")[:-1] for each in TOPICS]
    texts = {text: label for label, each in enumerate(files) for text in each}
    tokens = AutoTokenizer.from_pretrained(BERT)(
        list(texts), max_length=32, truncation=True, padding=True, return_tensors="pt"
    )
    return _split([tokens["input_ids"], torch.tensor(list(texts.values()))], 2_400, 750)
