"""Programs that write in place, against NumPy's values and finite differences."""

import numpy
import pytest

import autotape as at
import autotape.numpy as anp
from tests.numpy.compare import check, uniform


def stencil(np, a):
    inner = a[1:-1, 1:-1]
    for _ in range(12):
        inner += (
            0.1 * a[0, 0] * (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2] - 4 * inner)
        )
        a[:, -1] = a[:, -2]
    return a


def gauss_seidel(np, a):
    for i in range(1, 3):
        for j in range(1, 3):
            a[i, j] += a[i - 1, j] * a[i][j - 1]
            a[i, j] /= 3
    return a


def triangular_solve(np, a):
    x = np.empty(4)
    for i in range(4):
        x[i] = (a[0, i] - a[i, :i] @ x[:i]) / a[i, i]
    return x


def lu(np, a):
    a += 3 * np.eye(4)
    a[[0, 1]] = a[[1, 0]]
    for k in range(3):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def cholesky(np, a):
    a = a @ a.T + np.eye(4)
    for i in range(4):
        for j in range(i):
            a[i, j] -= np.dot(a[i, :j], a[j, :j])
            a[i, j] /= a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))
    return a


def gram_schmidt(np, a):
    q, r = np.zeros_like(a), np.ndarray((4, 4))
    r.fill(0)
    for k in range(4):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, 4):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= q[:, k] * r[k, j]
    return q, r


def n_body(np, a):
    position, velocity = a[:, :2], a[:, 2:]
    for _ in range(3):
        apart = position[None] - position[:, None]
        strength = np.sum(apart**2, -1) + 0.1
        strength[strength > 0] = strength[strength > 0] ** -1.5
        np.fill_diagonal(strength, 0)
        velocity += 0.01 * np.einsum("ij,ijk->ik", strength, apart)
        position += 0.01 * velocity
    return a


def overlaps(np, a):
    a[1:] += a[:-1]
    a *= a.T
    a[::-1, 0] = a[:, 0]
    np.subtract(a[:, 1:], a[:, :-1], out=a[:, :-1])
    a[0], a[1] = a[1], a[0]
    a @= a
    return a


def copies_stay_apart(np, a):
    element, row, picked, copy, earlier = a[0, 0], a[0], a[[0]], a.copy(), np.sin(a)
    total = element
    total += 1
    a *= 2
    return element, total, row, picked, copy, earlier


def masks(np, a):
    a[a > 1] = 0
    a[a[:, 0] > 0.5] = a[0, 1]
    np.copyto(a, a.T**2, where=a < 0.4)
    np.putmask(a, a > 0.9, a[0])
    return a


def repeated_indices(np, a):
    a[[0, 0, 1], [1, 1, 2]] = a[3, :3]
    a[[2, 2]] += 1
    np.add.at(a, ([0, 0], [0, 0]), a[3, :2])
    np.multiply.at(a[1], [1, 1], a[3, 3])
    np.hypot.at(a, [2, 2], a[3].copy())
    np.put(a, [5, -1], a[2, :2].copy())
    np.put_along_axis(a, np.array([[0], [1], [0], [3]]), 2 * a[:, 2:3], 1)
    a.flat[::5] = a[3, :2] ** 2
    return a


def methods_in_place(np, a):
    a[0].sort()
    a.sort(axis=0)
    a[1:3, 1].fill(a[0, 0])
    np.place(a, a > 1, a[0, :2].copy())
    b = a[:2].copy()
    b.shape = (4, 2)
    b[1] **= 2
    b.resize((3, 3), refcheck=False)
    return a, b


def other_layouts(np, a):
    f = np.zeros((4, 4), order="F")
    f[...] = a
    f.T.reshape(-1)[:5] *= a[0, 0]  # A view
    f.reshape(-1)[:5] = 0  # A copy
    np.einsum("ii->i", a)[:] *= f[1]
    a.reshape(2, 2, 4)[:, 1, ::2] **= 2
    np.split(a, 2, 1)[1][...] += f[:, :2]
    return a, f


def complex_parts(np, a):
    z = np.zeros((2, 4), complex)
    z.real, z.imag = a[:2], a[2:]
    part = z.imag[0]
    z *= z
    part[1:] += z.real[1, 1:]
    return z, part


PROGRAMS = [
    stencil, gauss_seidel, triangular_solve, lu, cholesky, gram_schmidt, n_body, overlaps,
    copies_stay_apart, masks, repeated_indices, methods_in_place, other_layouts, complex_parts,
]  # fmt: skip


@pytest.mark.parametrize("program", PROGRAMS)
def test_under_a_tape(program):
    check(program, uniform(4, 4))


def in_a_batch(f):
    def first(a):
        results = at.vmap(f)(anp.stack([a, a + 1e-3]))
        return [y[0] for y in results] if isinstance(results, tuple) else results[0]

    return first


def compiled(f):
    def run(a):
        with at.execution_mode("compiled"):
            return f(a)

    return run


@pytest.mark.parametrize("wrap", [at.function, at.checkpoint, in_a_batch, compiled])
@pytest.mark.parametrize(
    "program", [stencil, lu, gram_schmidt, overlaps, copies_stay_apart, complex_parts]
)
def test_under_the_transforms(program, wrap):
    check(program, uniform(4, 4), wrap=wrap)


@pytest.mark.parametrize("program", [stencil, cholesky, overlaps])
def test_forward_mode_and_second_order(program):
    a, direction = uniform(4, 4), uniform(4, 4, seed=1)

    def loss(a):
        return anp.sum(anp.sin(program(anp, a) / 10))

    gradient = at.grad(loss)
    slope = at.jvp(loss, (a,), (direction,))[1]
    numpy.testing.assert_allclose(slope, anp.sum(gradient(a) * direction), 1e-10)
    expected = (gradient(a + 1e-6 * direction) - gradient(a - 1e-6 * direction)) / 2e-6
    numpy.testing.assert_allclose(at.hvp(loss, a, direction), expected, 1e-5, 1e-7)
    numpy.testing.assert_allclose(at.jvp(gradient, a, direction)[1], expected, 1e-5, 1e-7)
    numpy.testing.assert_allclose(
        anp.tensordot(at.hessian(loss)(a), direction), expected, 1e-5, 1e-7
    )


def test_a_recorded_value_is_refused_by_numpys_own_arrays():
    x, real = anp.ones(2), numpy.zeros(2)
    real += x
    with at.Tape() as tape:
        tape.watch(x)
        with pytest.raises(TypeError, match="autotape.numpy"):
            real += x
        with pytest.raises(ValueError, match="cut the gradient"):
            real[:] = x
    assert real.tolist() == [1, 1]


def test_a_tensor_points_to_these_arrays():
    with pytest.raises(TypeError, match="autotape.numpy"):
        at.zeros(2)[0] = 1
    with pytest.raises(at.errors.InvalidArgumentError, match="autotape.numpy"):
        at.grad(lambda x: x * float(x))(at.asarray(1.0))


ROWS = numpy.array([3, 0, 2])


@pytest.mark.parametrize("part", [lambda a: a, lambda a: a.T, lambda a: a[::-1], lambda a: a[1]])
@pytest.mark.parametrize(
    "index",
    [
        ROWS,
        numpy.sort(ROWS).astype("u1"),
        numpy.array([1, -3, 2]),  # One row, by two names
        numpy.array([[0, 1], [3, -2]]),
        numpy.array([2, 2]),
        [1, 0],
        numpy.array([True, False, True, True]),
        (..., ROWS),
        (None, ROWS),
        numpy.ix_(ROWS, [1, 0]),
        (ROWS * 0, [1, 2, 1]),
    ],
)
def test_a_write_at_integers(index, part):
    def f(np, a):
        b = part(a)
        b = b if b.ndim > 1 or not isinstance(index, tuple) else b.reshape(4, 1) * a[0]
        old = b[index]
        b[index] = old**2 * np.arange(old.size).reshape(old.shape)
        b[index] += np.sin(old)
        return a, b

    check(f, uniform(4, 4))


def test_a_write_past_the_end_changes_nothing():
    def f(a):
        a = a * 2
        with pytest.raises(IndexError):
            a[ROWS + 1] = a[:3] * 5
        return a.sum()

    assert at.grad(f)(anp.ones(4)).tolist() == [2] * 4
