from matplotlib.colors import to_hex

import simloader
from simloader.views.palette import colour


def test_the_bars_of_stalls_have_the_colour_of_starving(every_nth):
    colours = [to_hex(rgba) for rgba in every_nth.plot().axes[0].collections[0].get_facecolor()]
    assert [batch for batch, each in enumerate(colours) if each == to_hex(colour("starving"))] == [0, 3, 6]


def test_two_runs_are_overlaid(every_nth):
    (axes,) = every_nth.plot(against=simloader.simulate("every-nth", num_workers=4)).axes
    assert axes.lines[0].get_ydata().tolist() == [2] + [0] * 7
    assert [path.vertices[:, 1].max() for path in axes.collections[0].get_paths()] == every_nth.waits_s
