import scipy.fft

from tests.ops.record import Record, Sample, complex_uniform, uniform

X, Z, EMPTY = uniform(2, 3), complex_uniform(2, 3), uniform(0, 3)
NO_MATRICES = Sample(uniform(0, 2, 3), axes=(-2, -1))


def record(name, *samples, ops="", **options):
    return Record(f"fft.{name}", ops, getattr(scipy.fft, name), list(samples), **options)


RECORDS = [
    record("fft", Sample(X, 4), Sample(Z, 2, norm="ortho"), Sample(EMPTY), ops="Fft"),
    record(
        "rfft", Sample(X, 4), Sample(X, norm="forward"), Sample(X, 2), Sample(EMPTY), ops="RealFft"
    ),
    record(
        "irfft",
        Sample(X),
        Sample(Z, 5),
        Sample(Z, 2, norm="ortho"),
        Sample(EMPTY),
        ops="InverseRealFft",
    ),
    *(
        record(name, Sample(X, 3, 0, "forward"), Sample(EMPTY, axis=-1))
        for name in ("ifft", "hfft", "ihfft")
    ),
    *(
        record(f"{name}2", Sample(X), NO_MATRICES)
        for name in "fft ifft rfft irfft hfft ihfft".split()
    ),
    *(
        record(name, Sample(X, (2, 3), (-1, 0), "ortho"), NO_MATRICES)
        for name in ("rfftn", "ihfftn")
    ),
    *(
        record(name, Sample(X), Sample(Z, (2, 3), (-1, 0), "ortho"), NO_MATRICES)
        for name in ("fftn", "ifftn", "irfftn", "hfftn")
    ),
    *(record(name, Sample(X), Sample(X, -1), Sample(EMPTY)) for name in ("fftshift", "ifftshift")),
    *(
        record(name, Sample(5, 0.5), Sample(4), narrow_dtypes=())
        for name in ("fftfreq", "rfftfreq")
    ),
    *(
        record(
            name,
            *(Sample(X, t, norm=norm) for t in (1, 2, 3, 4)),
            Sample(EMPTY, axis=-1),
            ops="WaveSum",
        )
        for name, norm in [("dct", "ortho"), ("idct", None), ("dst", "forward"), ("idst", "ortho")]
    ),
    *(
        record(name, Sample(X), Sample(Z, 3, (4,)), NO_MATRICES)
        for name in ("dctn", "idctn", "dstn", "idstn")
    ),
]
