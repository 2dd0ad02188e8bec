"""Small tasks on bits, on which the methods that evolve wiring were published."""

import itertools
import random
import re
from collections.abc import Callable

import torch
from lightning.pytorch import LightningDataModule
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset

from lightning_ga.core.errors import InputError

_MOST_BITS, _LONGEST = 16, 10
_LANGUAGES: dict[int, Callable[[str], object]] = {
    1: lambda text: "0" not in text,
    2: lambda text: re.fullmatch("(10)*", text),
    3: lambda text: not re.search("(?<!1)1(11)*0(00)*(?!0)", text),  # No odd run of ones before an odd run of zeros.
    4: lambda text: "000" not in text,
    5: lambda text: text.count("0") % 2 == text.count("1") % 2 == 0,
    6: lambda text: (text.count("0") - text.count("1")) % 3 == 0,
    7: lambda text: re.fullmatch("0*1*0*1*", text),
}


class Parity(LightningDataModule):
    """Whether an odd number of the bits are set. All patterns are for training, so there is no other split."""

    def __init__(self, bits: int = 3) -> None:
        super().__init__()
        if not 1 <= bits <= _MOST_BITS:
            raise InputError(f"data.init_args.bits: should lie between 1 and {_MOST_BITS}; got {bits}.")
        self._patterns = torch.tensor(list(itertools.product((0.0, 1.0), repeat=bits)))

    def train_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        return DataLoader(TensorDataset(self._patterns, self._patterns.sum(1).long() % 2), len(self._patterns))


class XOR(Parity):
    """The parity of two bits: four examples."""

    def __init__(self) -> None:
        super().__init__(2)


class Tomita(LightningDataModule):
    """One of M. Tomita's seven regular languages (1982), judged on a string's last output.

    The shortest `examples` members are for training, with as many other strings from among the shortest. All the rest
    of up to ten symbols are for testing.
    """

    def __init__(self, language: int = 1, examples: int = 8) -> None:
        super().__init__()
        if language not in _LANGUAGES or not 1 <= examples <= 256:
            raise InputError(
                f"data.init_args: language runs from 1 to 7 and examples to 256; got {language}, {examples}."
            )
        self._accepts = _LANGUAGES[language]
        strings = ["".join(each) for size in range(1, _LONGEST + 1) for each in itertools.product("01", repeat=size)]
        members, others = (
            [each for each in strings if bool(self._accepts(each)) == wanted] for wanted in (True, False)
        )
        longest = max(4, len(others[examples - 1]))
        self.training = members[:examples] + random.Random(0).sample(
            [each for each in others if len(each) <= longest], examples
        )
        self.testing = [each for each in strings if each not in self.training]

    def train_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        return self._loader(self.training)

    def test_dataloader(self) -> DataLoader[tuple[Tensor, ...]]:
        return self._loader(self.testing)

    def _loader(self, strings: list[str]) -> DataLoader[tuple[Tensor, ...]]:
        symbols = [torch.tensor([[float(each)] for each in text]) for text in strings]
        labels = torch.tensor([bool(self._accepts(each)) for each in strings]).long()
        return DataLoader(TensorDataset(pad_sequence(symbols, True, torch.nan), labels), len(strings))
