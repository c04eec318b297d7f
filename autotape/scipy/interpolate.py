"""`scipy.interpolate`, differentiable by the data, the knots and the points."""

import scipy.interpolate as _real

from autotape.scipy._scientific.interpolation.bsplines import BSpline as BSpline
from autotape.scipy._scientific.interpolation.cubics import (
    Akima1DInterpolator as Akima1DInterpolator,
    CubicHermiteSpline as CubicHermiteSpline,
    CubicSpline as CubicSpline,
    PchipInterpolator as PchipInterpolator,
)
from autotape.scipy._scientific.interpolation.fitpack import (
    InterpolatedUnivariateSpline as InterpolatedUnivariateSpline,
    LSQUnivariateSpline as LSQUnivariateSpline,
    UnivariateSpline as UnivariateSpline,
)
from autotape.scipy._scientific.interpolation.grids import (
    RegularGridInterpolator as RegularGridInterpolator,
)
from autotape.scipy._scientific.interpolation.interpolant import on_constant_splines as _wrap
from autotape.scipy._scientific.interpolation.piecewise import BPoly as BPoly, PPoly as PPoly
from autotape.scipy._scientific.interpolation.surfaces import (
    BivariateSpline as BivariateSpline,
    LSQBivariateSpline as LSQBivariateSpline,
    RectBivariateSpline as RectBivariateSpline,
    SmoothBivariateSpline as SmoothBivariateSpline,
)
from autotape.scipy._scientific.interpolation.tables import interp1d as interp1d
from autotape.scipy._scientific.modules import mirror as _mirror
from autotape.support.naming import publish as _publish

pchip = PchipInterpolator

_mirror(_real, globals(), _wrap)
_publish(globals())
