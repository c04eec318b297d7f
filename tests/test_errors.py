import pickle

import pytest

from autotape import errors


@pytest.mark.parametrize(
    "kind, number, builtin",
    [
        (errors.InvalidArgumentError, 3, ValueError),
        (errors.NotFoundError, 5, LookupError),
        (errors.AlreadyExistsError, 6, ValueError),
        (errors.ResourceExhaustedError, 8, MemoryError),
        (errors.FailedPreconditionError, 9, RuntimeError),
        (errors.OutOfRangeError, 11, IndexError),
        (errors.UnimplementedError, 12, NotImplementedError),
        (errors.UnavailableError, 14, ConnectionError),
    ],
)
def test_error_has_its_canonical_code_and_natural_builtin(kind, number, builtin):
    assert kind("message").code == number
    assert issubclass(kind, builtin) and issubclass(kind, errors.AutotapeError)


@pytest.mark.parametrize("number", range(1, 17))
def test_each_failure_code_has_an_error_that_survives_pickling(number):
    code = errors.Code(number)
    kind = getattr(errors, code.name.title().replace("_", "") + "Error")
    copy = pickle.loads(pickle.dumps(kind("message")))
    assert (type(copy), copy.code, str(copy)) == (kind, code, "message")
