import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import lightning_ga
from lightning_ga import InputError, zoo
from tests.support import small

RNG = np.random.default_rng(0)
SIZES, COLOURS = RNG.normal(5, 2, 80).round(2), RNG.choice(["red", "dark green"], 80)
ROWS = [
    f"{1000 + row},{'?' if row == 3 else size},{colour},{2 * size + 100:.2f},{'large' if size > 5 else 'small'}"
    for row, (size, colour) in enumerate(zip(SIZES, COLOURS, strict=True))
]
CLEAN = "\n".join(["id,size,colour,price,kind", *ROWS, ""])


def table(content=CLEAN, **arguments):
    Path("table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    data = zoo.Table("table.csv", **{"target": "kind", "drop": ["id", "price"]} | arguments)
    data.setup()
    return data


def tensors(data):
    return [getattr(data, f"{split}_dataloader")().dataset.tensors for split in ("train", "val", "test")]


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        re.sub(r"(\d+)\.(\d+)", r'"\1,\2"', CLEAN),
        "\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        "Kind,,,,\nSizes by kind; spring, 2020\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.upper(),
        CLEAN.replace("red", "Red", 5).replace("large", "LARGE", 5),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("?", "N/A"),
        CLEAN.replace("large", "\uff4carge", 1),
    ],
)
def test_a_file_as_people_save_it_gives_the_clean_files_tensors(content):
    torch.testing.assert_close(tensors(table(content)), tensors(table()), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("content", "arguments", "message"),
    [
        (CLEAN, {"target": "kinds"}, "no column 'kinds'. Did you mean 'kind'"),
        (CLEAN, {"drop": "idd"}, "Did you mean 'id'"),
        (CLEAN.replace("?", "1O"), {}, "line 5, column 'size': '1O' is not a number"),
        (CLEAN.replace("?", '"2,5"'), {}, "line 5, column 'size': '2,5' is not a number"),
        (CLEAN.replace("?", "2,5"), {}, "line 5: 6 cells, where the header has 5"),
        (CLEAN.replace("?", '"2'), {}, "quote left open"),
        (CLEAN + CLEAN, {}, "line 82: the header is repeated"),
        (CLEAN.replace("price", "Size"), {}, "two columns are named 'size'"),
        (CLEAN.replace("id", ""), {"drop": ()}, "looks like row numbers"),
        (CLEAN.encode("utf-16"), {}, "not utf-8 text"),
        (CLEAN.replace("small", "large"), {}, "fewer than two values"),
        (CLEAN, {"task": "regression"}, "line 2, column 'kind'.*not a number"),
        ("x;kind\n1,234;a\n5;b\n", {"drop": ()}, r"line 2, column 'x': '1,234' may be 1234 or 1\.234"),
        ("x,kind\n" + "".join(f"n{each},{each % 2}\n" for each in range(101)), {"drop": ()}, "101 different texts"),
        (CLEAN.replace("large", "large.", 1), {}, "no other row has the class 'large.'"),
        ("x,kind\n", {}, "no rows"),
    ],
)
def test_a_file_that_is_wrong_or_ambiguous_gets_a_message(content, arguments, message):
    with pytest.raises(InputError, match=message):
        table(content, **arguments)


def test_thousands_are_read_once_the_decimal_mark_is_known():
    for content, arguments in (
        ("x;y\n1.234;1\n0,5;2\n", {}),
        ("x;y\n1,234;1\n0.5;2\n", {}),
        ("x;y\n1.234;1\n0,5;2\n", {"decimal": ","}),
    ):
        assert (
            table(content, target="y", drop=(), task="regression", val_size=0, **arguments).encoding.scales["x"][0]
            == 617.25
        )


def test_the_encoding_is_fitted_on_the_training_rows_alone():
    data = table(drop=["price"])
    (train, labels), (val, _), (test, _) = tensors(data)
    mean, deviation = data.encoding.scales["id"]
    rows = [set((each[:, 0] * deviation + mean - 1000).round().long().tolist()) for each in (train, val, test)]
    assert sum(map(len, rows)) == len(set.union(*rows)) == 80
    known = SIZES[sorted(rows[0] - {3})]
    assert data.encoding.scales["size"] == pytest.approx([known.mean(), known.std()])
    assert labels.float().mean() == pytest.approx((SIZES <= 5).mean(), abs=0.03)


def test_without_a_seed_the_splits_keep_the_files_order():
    ids = [inputs[:, 0] for inputs, _ in tensors(table(drop=["price"], split_seed=None))]
    assert list(map(len, ids)) == [48, 16, 16]
    assert torch.cat(ids).diff().gt(0).all()


def test_rows_without_a_target_are_left_out_with_a_note():
    assert sum(len(each[1]) for each in tensors(table(CLEAN + "1,2,red,3,\n"))) == 80
    info = lightning_ga.check("NeuronGraph", zoo.Table("table.csv", "kind"), **small())
    assert any("left out 1 rows with no kind, from line 82" in each for each in info.notices)


@pytest.mark.parametrize(("target", "drop"), [("kind", "price"), ("price", "kind")])
def test_the_winner_predicts_from_raw_rows(target, drop):
    Path("table.csv").write_text(CLEAN)
    data = {"class_path": "Table", "init_args": {"path": "table.csv", "target": target, "drop": ["id", drop]}}
    settings = small(
        data=data, model="NeuronGraph", method={"name": "neat", "population": 60}, stop={"generations": 15}
    )
    checkpoint = lightning_ga.evolve(progress=False, **settings).best_checkpoint
    Path("table.csv").unlink()
    module = zoo.NeuronGraph.load_from_checkpoint(checkpoint)
    rows = [{"Size": 8.5, "colour": "RED"}, {"Size": 1, "colour": "never seen"}, {"Size": None, "colour": "red"}]
    predicted = module.predict(rows)
    assert predicted[:2] == (["large", "small"] if target == "kind" else pytest.approx([117, 102], abs=3.5))
    Path("new.csv").write_text("colour;size\nRED;8,5\nnever seen;1\nred;\n")
    assert module.predict("new.csv") == module.predict(pd.DataFrame(rows)) == predicted
    with pytest.raises(InputError, match="lacks columns that the model needs: colour"):
        module.predict([{"size": 1}])
