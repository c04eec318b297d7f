import scipy.fft

from tests.ops.record import Record, Sample, complex_uniform, uniform

X, Z = uniform(2, 3), complex_uniform(2, 3)


def record(name, *samples, ops="", **options):
    return Record(f"fft.{name}", ops, getattr(scipy.fft, name), list(samples), **options)


RECORDS = [
    record("fft", Sample(X, 4), Sample(Z, 2, norm="ortho"), Sample(uniform(0, 3)), ops="Fft"),
    record("rfft", Sample(X, 4), Sample(X, norm="forward"), Sample(X, 2), ops="RealFft"),
    record("irfft", Sample(X), Sample(Z, 5), Sample(Z, 2, norm="ortho"), ops="InverseRealFft"),
    *(record(name, Sample(X, 3, 0, "forward")) for name in ("ifft", "hfft", "ihfft")),
    *(record(f"{name}2", Sample(X)) for name in "fft ifft rfft irfft hfft ihfft".split()),
    *(record(name, Sample(X, (2, 3), (-1, 0), "ortho")) for name in ("rfftn", "ihfftn")),
    *(
        record(name, Sample(X), Sample(Z, (2, 3), (-1, 0), "ortho"))
        for name in ("fftn", "ifftn", "irfftn", "hfftn")
    ),
    *(record(name, Sample(X), Sample(X, -1)) for name in ("fftshift", "ifftshift")),
    *(
        record(name, Sample(5, 0.5), Sample(4), narrow_dtypes=())
        for name in ("fftfreq", "rfftfreq")
    ),
    *(
        record(name, *(Sample(X, t, norm=norm) for t in (1, 2, 3, 4)), ops="WaveSum")
        for name, norm in [("dct", "ortho"), ("idct", None), ("dst", "forward"), ("idst", "ortho")]
    ),
    *(record(name, Sample(X), Sample(Z, 3, (4,))) for name in ("dctn", "idctn", "dstn", "idstn")),
]
