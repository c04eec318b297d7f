"""NumPy programs as scientists write them. Each maps `np`, parameters and a size to a scalar."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy


def binomial(np: Any, params: Any, steps: int) -> Any:
    """An American put on a Cox-Ross-Rubinstein tree, node by node."""
    spot, strike, rate, volatility = params
    dt = 1 / steps
    up = np.exp(volatility * np.sqrt(dt))
    discount = np.exp(-rate * dt)
    p = (1 / discount - 1 / up) / (up - 1 / up)
    value = np.zeros(steps + 1)
    for j in range(steps + 1):
        value[j] = max(strike - spot * up ** (2 * j - steps), 0.0)
    for i in range(steps - 1, -1, -1):
        for j in range(i + 1):
            held = discount * (p * value[j + 1] + (1 - p) * value[j])
            value[j] = max(held, strike - spot * up ** (2 * j - i))
    return value[0]


def runoff(np: Any, params: Any, days: int) -> Any:
    """The squared error of a daily rainfall-runoff model, with snow, soil and routing stores."""
    capacity, routing, melt_rate, split = params
    rng = np.random.default_rng(0)
    rain = rng.exponential(8.0, days) * (rng.random(days) < 0.4)
    temperature = 8 + 12 * np.sin(2 * np.pi * np.arange(days) / 365) + rng.normal(0, 6, days)
    observed = rng.exponential(1.5, days)
    snow, soil, store = 0.0, 0.5 * capacity, 0.5 * routing
    flow = np.zeros(days)
    for t in range(days):
        if temperature[t] < 0:
            snow, water = snow + rain[t], 0.0
        else:
            melt = min(snow, melt_rate * temperature[t])
            snow, water = snow - melt, rain[t] + melt
        net = water - max(0.2 * temperature[t], 0.0)
        wet, k = soil / capacity, np.tanh(abs(net) / capacity)
        if net > 0:
            absorbed = capacity * (1 - wet**2) * k / (1 + wet * k)
            soil, excess = soil + absorbed, net - absorbed
        else:
            soil, excess = soil - soil * (2 - wet) * k / (1 + (1 - wet) * k), 0.0
        percolation = soil * (1 - (1 + (4 * soil / (9 * capacity)) ** 4) ** -0.25)
        soil -= percolation
        store += split * (excess + percolation)
        released = store * (1 - (1 + (store / routing) ** 4) ** -0.25)
        store -= released
        flow[t] = released + (1 - split) * (excess + percolation)
    return np.mean((flow - observed) ** 2)


def thomas(np: Any, params: Any, steps: int) -> Any:
    """Implicit diffusion and decay on 200 cells, with a tridiagonal sweep in each step."""
    diffusivity, slope, decay = params
    n = 200
    x = np.linspace(0, 1, n)
    lower = upper = -diffusivity * (1 + slope * x)
    diagonal = 1 + decay - lower - upper
    u = np.exp(-100 * (x - 0.5) ** 2)
    c, d = np.zeros(n), np.zeros(n)
    for _ in range(steps):
        c[0], d[0] = upper[0] / diagonal[0], u[0] / diagonal[0]
        for i in range(1, n):
            pivot = diagonal[i] - lower[i] * c[i - 1]
            c[i] = upper[i] / pivot
            d[i] = (u[i] - lower[i] * d[i - 1]) / pivot
        u[-1] = d[-1]
        for i in range(n - 2, -1, -1):
            u[i] = d[i] - c[i] * u[i + 1]
    return np.sum(u**2)


def soft_dtw(np: Any, params: Any, length: int) -> Any:
    """Dynamic time warping of two series, with a soft minimum."""
    amplitude, frequency, gamma = params
    t = np.linspace(0, 1, length)
    x, y = amplitude * np.sin(frequency * t), np.sin(7 * t**2)
    r = np.full((length + 1, length + 1), 1e10)
    r[0, 0] = 0.0
    for i in range(1, length + 1):
        for j in range(1, length + 1):
            a, b, c = r[i - 1, j - 1], r[i - 1, j], r[i, j - 1]
            low = min(a, b, c)
            total = np.exp((low - a) / gamma) + np.exp((low - b) / gamma)
            total += np.exp((low - c) / gamma)
            r[i, j] = (x[i - 1] - y[j - 1]) ** 2 + low - gamma * np.log(total)
    return r[-1, -1]


def runge_kutta(np: Any, params: Any, steps: int) -> Any:
    """An epidemic whose immunity wanes, by the classical fourth-order method."""
    infection, recovery, waning = params

    def rates(y: Any) -> Any:
        s, i, r = y
        new = infection * s * i
        return np.array([waning * r - new, new - recovery * i, recovery * i - waning * r])

    h = 0.05
    y = np.array([0.99, 0.01, 0.0])
    infected = np.zeros(steps)
    for n in range(steps):
        k1 = rates(y)
        k2 = rates(y + h / 2 * k1)
        k3 = rates(y + h / 2 * k2)
        k4 = rates(y + h * k3)
        y = y + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
        infected[n] = y[1]
    return np.sum((infected - 0.1) ** 2)


def kalman(np: Any, params: Any, steps: int) -> Any:
    """The negative log-likelihood of a track in a plane, from a Kalman filter."""
    damping, process_noise, sensor_noise = params
    track = np.cumsum(np.random.default_rng(0).normal(size=(steps, 2)), axis=0)
    F = np.array([[1, 0, 1, 0], [0, 1, 0, 1], [0, 0, damping, 0], [0, 0, 0, damping]])
    H, Q, R = np.eye(2, 4), process_noise * np.eye(4), sensor_noise * np.eye(2)
    x, P, total = np.zeros(4), np.eye(4), 0.0
    for z in track:
        x = F @ x
        P = F @ P @ F.T + Q
        residual = z - H @ x
        S = H @ P @ H.T + R
        K = P @ H.T @ np.linalg.inv(S)
        total += 0.5 * (np.log(np.linalg.det(S)) + residual @ np.linalg.solve(S, residual))
        x = x + K @ residual
        P = (np.eye(4) - K @ H) @ P
    return total


def pair_forces(np: Any, params: Any, steps: int) -> Any:
    """Twelve particles joined by damped springs, pair by pair."""
    stiffness, rest_length, damping = params
    n, dt = 12, 0.01
    position = np.random.default_rng(0).normal(size=(n, 3))
    velocity = np.zeros((n, 3))
    for _ in range(steps):
        force = np.zeros((n, 3))
        for i in range(n):
            for j in range(i + 1, n):
                apart = position[j] - position[i]
                distance = np.linalg.norm(apart)
                unit = apart / distance
                speed = np.dot(velocity[j] - velocity[i], unit)
                pull = (stiffness * (distance - rest_length) + damping * speed) * unit
                force[i] += pull
                force[j] -= pull
        velocity += dt * force
        position += dt * velocity
    return np.sum(position**2)


def stencil(np: Any, params: Any, steps: int) -> Any:
    """Heat spreading from a hot square, on 200 x 200 cells."""
    diffusivity, temperature = params
    u = np.zeros((200, 200))
    u[80:120, 80:120] = temperature
    for _ in range(steps):
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:-1, 1:-1] += diffusivity * around
    return np.sum(u**2)


def history(np: Any, params: Any, steps: int) -> Any:
    """A rod under a thermostat, with every step's temperatures kept in one array."""
    diffusivity, power, loss = params
    n, limit = 1000, 1.0
    heater = np.exp(-200 * (np.linspace(0, 1, n) - 0.4) ** 2)
    u = np.zeros((steps, n))
    u[0] = 0.9 * heater
    for t in range(steps - 1):
        curvature = u[t, 2:] - 2 * u[t, 1:-1] + u[t, :-2]
        u[t + 1, 1:-1] = (1 - loss) * u[t, 1:-1] + diffusivity * curvature
        if u[t].max() > limit:
            continue
        u[t + 1] += power * heater
    return np.mean(u**2)


def reservoir(np: Any, params: Any, steps: int) -> Any:
    """A driven recurrent network. Its weights are NumPy's own array, as if a library gave them."""
    gain, leak, drive = params
    n = 400
    weights = numpy.random.default_rng(0).normal(size=(n, n)) / n**0.5
    inputs = np.linspace(-1, 1, n)
    x, total = np.zeros(n), 0.0
    for t in range(steps):
        x = (1 - leak) * x + leak * np.tanh(gain * (weights @ x) + drive * np.cos(0.1 * t) * inputs)
        total += x @ x
    return total / steps


class Program(NamedTuple):
    """A function, where to differentiate it, and a size that takes NumPy some tens of ms."""

    function: Callable[[Any, Any, int], Any]
    params: tuple[float, ...]
    size: int


PROGRAMS = {
    program.function.__name__: program
    for program in [
        Program(binomial, (100.0, 105.0, 0.05, 0.2), 300),
        Program(runoff, (350.0, 90.0, 3.0, 0.9), 14_600),
        Program(thomas, (2.0, 0.5, 0.001), 200),
        Program(soft_dtw, (0.8, 6.0, 0.1), 160),
        Program(runge_kutta, (0.5, 0.1, 0.02), 3_000),
        Program(kalman, (0.8, 0.3, 0.5), 1_500),
        Program(pair_forces, (1.0, 1.5, 0.1), 100),
        Program(stencil, (0.2, 1.5), 400),
        Program(history, (0.2, 0.0517, 0.011), 2_000),
        Program(reservoir, (0.9, 0.3, 0.5), 1_500),
    ]
}
