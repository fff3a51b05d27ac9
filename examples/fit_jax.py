"""Recover the length and friction of a pendulum from noisy recordings of its swing, in JAX.

The simulation is one `te.scan`. Its gradient, derived from it, is a scan backwards in time.
"""

import argparse

import jax
import jax.numpy as jnp

import autodiff
import te

GRAVITY, TIME_STEP, TIME_STEPS = 9.81, 0.01, 200


@autodiff.custom_op
def swing(release_angles, length, friction):
    """The angle of each pendulum over time, from rest, by Verlet's method."""

    def step(angle, t, p):
        now, change = angle[t - 1, p], angle[t - 1, p] - angle[t - 2, p]
        pull = GRAVITY / length * te.sin(now)
        return now + change * (1 - friction * TIME_STEP) - pull * TIME_STEP**2

    return te.scan((TIME_STEPS, *release_angles.shape), step, init=release_angles, name="angle")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    steps = parser.parse_args().steps

    release_angles, truth = jnp.linspace(0.2, 1.5, 16), jnp.array([1.2, 0.4])
    noise = 0.02 * jax.random.normal(jax.random.key(0), (TIME_STEPS, 16))
    recorded = swing(release_angles, *truth) + noise

    def loss_of(guess):
        return jnp.mean((swing(release_angles, *guess) - recorded) ** 2)

    @jax.jit
    def improve(guess):
        loss, gradient = jax.value_and_grad(loss_of)(guess)
        return guess - 0.5 * gradient, loss

    guess = jnp.array([0.8, 0.1])
    for step in range(steps):
        guess, loss = improve(guess)
        if step % 20 == 0 or step == steps - 1:
            print(f"step {step:4}  loss {loss:.5f}")
    for name, found, actual in zip(("length", "friction"), guess, truth, strict=True):
        print(f"{name}: found {found:.3f}, true value {actual:.3f}")


if __name__ == "__main__":
    main()
