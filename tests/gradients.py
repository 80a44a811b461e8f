"""Generalization gradients by other routes than the package's, sharing no code with it."""

import math
from decimal import Decimal, localcontext

from scipy import integrate


def closed_form(examples, y, theta, phi):
    """The binomial expansion, in enough digits to survive its cancellations."""
    with localcontext(prec=120):
        n, theta, phi = len(examples), Decimal(theta), Decimal(phi)

        def beyond(t):
            """The integral from t to 1 of (w - t) times the density of size w."""
            total, base = 0, t**phi if t else 0
            for k in range(n + 1):
                share = (
                    math.comb(n, k)
                    * (theta**k if k else 1)
                    * ((1 - theta) ** (n - k) if k < n else 1)
                )
                if share and not t:
                    if phi - k + 1 <= 0:
                        return Decimal("Infinity")
                    total += share / (phi - k + 1)
                elif share:
                    powers = [
                        (1 - base * t ** (j - k)) / (phi - k + j) if phi - k + j else -t.ln()
                        for j in (0, 1)
                    ]
                    total += share * (powers[1] - t * powers[0])
            return total

        def mass(a, b):
            return beyond(b - a) - beyond(b) - beyond(1 - a)

        a, b, y = Decimal(min(examples)), Decimal(max(examples)), Decimal(y)
        return 1.0 if a <= y <= b else float(mass(min(a, y), max(b, y)) / mass(a, b))


def by_double_integral(examples, y, density, low=0.0, high=1.0):
    """`density` is that of one interval, by its size."""

    def mass(a, b):
        return integrate.dblquad(
            lambda u, left: density(u - left), low, a, b, high, epsabs=0, epsrel=1e-9
        )[0]

    a, b = min(examples), max(examples)
    return mass(min(a, y), max(b, y)) / mass(a, b) if low < y < high else 0.0


def mixed(n, theta, phi):
    return lambda size: size ** (phi - 1) * (1 - theta + theta / size) ** n


def one_boundary(left, right, y, theta, phi):
    def mass(start):
        one, other = mixed(len(left), theta, phi), mixed(len(right), theta, phi)
        return integrate.quad(
            lambda b: one(b) * other(1 - b), start, min(right), epsabs=0, epsrel=1e-10
        )[0]

    return mass(min(max(y, *left), *right)) / mass(max(left))
