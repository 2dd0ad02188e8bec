import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from lightning_ga.methods.weights.phi import PhiGene


@given(st.integers(0, 2**32), st.integers(2, 10_000), st.sampled_from([0.1, 1.0, 1.2, 2.0, 50.0]))
def test_phi_stays_within_its_bits(seed, largest, factor):
    gene, rng = PhiGene(min=1, max=largest, factor=factor), np.random.default_rng(seed)
    ceiling = 2047 if largest < 2048 else 2 ** largest.bit_length() - 1
    phi = gene.draw(rng)
    assert 1 <= phi <= largest
    for _ in range(30):
        phi, _ = gene.mutate(gene.cross(phi, gene.draw(rng), rng)[0], rng)
        assert 1 <= phi <= ceiling


def test_the_first_phi_covers_both_ends_of_its_range():
    rng = np.random.default_rng(0)
    assert {PhiGene(min=3, max=5).draw(rng) for _ in range(100)} == {3, 4, 5}
