"""Which statements lead to the model, by the source alone."""

import textwrap

import pytest

from simloader.capture.loop_profile.dataflow import flow_to

LOOPS = {
    "fetched between the forward and the backward pass": """
        x, y = draw()
        while True:
            rate = schedule(step)
            loss = net(x, y)  # model
            x, y = draw()  # feed
            loss.backward()  # model
            report(loss)
    """,
    "iterated, with labels from elsewhere": """
        for step, x in enumerate(stream):  # feed
            y = labels_for(step)  # feed
            x = x.to("cuda")
            out = net(x)  # model
            loss = error(out, y)
            loss.backward()  # model
    """,
    "gathered in a list": """
        def train(self):
            for _ in range(9):
                self.rows = []
                self.rows.append(self.read())  # feed
                self.log.append(self.clock())
                self.net(self.rows)  # model
    """,
    "depending on the model's answer": """
        while True:
            action = policy(seen)  # model
            seen = world.step(action)
    """,
}


def lines_with(text, comment):
    return {number for number, line in enumerate(text.splitlines(), 1) if line.endswith(comment)}


def flow_of(tmp_path, text, sees_forward=True):
    (tmp_path / "loop.py").write_text(textwrap.dedent(text))
    return flow_to(str(tmp_path / "loop.py"), frozenset(lines_with(text, "# model")), False, sees_forward)


@pytest.mark.parametrize("loop", LOOPS)
def test_a_feed_reaches_the_model_and_needs_nothing_of_it(tmp_path, loop):
    assert {each.first for each in flow_of(tmp_path, LOOPS[loop]).inputs} == lines_with(LOOPS[loop], "# feed")


def test_a_model_of_bare_tensors_is_no_feed(tmp_path):
    text = """
        for _ in range(9):
            x = draw()  # feed
            hidden = torch.relu(x @ weights)
            penalty = weights.norm()
            (hidden.sum() + penalty).backward()  # model
            weights.data -= weights.grad
    """
    assert {each.first for each in flow_of(tmp_path, text, sees_forward=False).inputs} == lines_with(text, "# feed")


@pytest.mark.parametrize("line", ["error(net(draw()), y).backward()", "x = draw(); error(net(x), y).backward()"])
def test_a_feed_may_share_its_line_with_the_model(tmp_path, line):
    flow = flow_of(tmp_path, f"while True:\n    {line}  # model")
    assert flow.is_input_call(2, "draw") and not flow.is_input_call(2, "error")
