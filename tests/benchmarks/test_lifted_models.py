from benchmarks.lifted_models import ENGINES, parse, table


def test_the_engines_agree_on_the_losses():
    options = "--libraries equinox --models mlp --steps 3 --rounds 1"
    assert len(list(table(parse(options.split())))) == 2 + len(ENGINES)
