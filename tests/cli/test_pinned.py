"""Figures that change only on purpose. tests/pins.py measures them, and says how to pin new ones.

The pins show that nothing has moved, and not that it is right: that is for the other tests.
"""

import pins
import pytest

# Relative. Writing a pin with six digits moves it by up to 5e-6, and the order in which a processor
# sums the budget's fp32 products by about 1e-6.
TOLERANCE = 2e-5

SIGMAS = pins.read_pins(pins.SIGMA_FILE)


@pytest.mark.parametrize("heading", SIGMAS)
def test_sigma_is_as_pinned(tool, heading):
    pinned = {name: figures for name, *figures in map(str.split, SIGMAS[heading])}
    measured = pins.measure_sigma(tool, heading)
    assert measured.keys() == pinned.keys()
    moved = [
        f"{name}, {figure}: {now:.6g}, but pinned at {then}"
        for name in pinned
        for figure, now, then in zip(pins.FIGURES, measured[name], pinned[name], strict=True)
        if not abs(now - float(then)) <= TOLERANCE * float(then)
    ]
    assert not moved, "\n".join(moved)


@pytest.fixture(scope="module")
def witness(tmp_path_factory):
    return pins.build_witness(tmp_path_factory.mktemp("witness"))


@pytest.mark.parametrize("kernel", pins.KERNELS)
def test_a_kernel_is_shown_the_pinned_layouts(tool, witness, kernel):
    everything = pins.read_pins(pins.LAYOUTS_FILE)
    pinned = {
        heading: everything[heading] for heading in everything if heading.split()[0] == kernel
    }
    measured = pins.measure_layouts(tool, witness, kernel)
    assert measured.keys() == pinned.keys()
    for heading, lines in pinned.items():
        assert measured[heading] == lines, heading
