import re


def test_generalises_to_deeper_trees(load_example, capsys):
    load_example("expression_trees").main(steps=400)
    assert float(re.search(r"([\d.]+)%", capsys.readouterr().out)[1]) > 90
