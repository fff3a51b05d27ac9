"""Define an operator, read its derived gradient and cost, check it, and time it."""

import timeit

import numpy as np

import autodiff
import lowering
import te

# A sum of Gaussians centred on the points z, evaluated at the points x.
n, m = te.var("n"), te.var("m")
x = te.placeholder((n, 3), name="x")
z = te.placeholder((m, 3), name="z")
weight = te.placeholder((m,), name="weight")
j, d = te.reduce_axis((0, m), name="j"), te.reduce_axis((0, 3), name="d")
y = te.compute(
    (n,),
    lambda i: te.sum(weight[j] * te.exp(-te.sum((x[i, d] - z[j, d]) ** 2, axis=d)), axis=j),
    name="y",
)
print(f"The operator\n\n{te.pretty(y)}\n")

dy = te.placeholder(y.shape, name="dy")
gradients = list(autodiff.differentiate(y, [x, z, weight], head=dy))
print(f"Its gradient\n\n{te.pretty(gradients)}\n")

print("Their cost, as (iterations, multiplications, memory)\n")
print(f"operator: {lowering.estimate_performance(y).as_tuple()}")
print(f"gradient: {lowering.estimate_performance(gradients).as_tuple()}\n")

autodiff.check_grad(y, [x, z, weight], in_range=(-1, 1), param_values={n: 7, m: 5})
print("The compiled gradient agrees with finite differences.\n")

POINTS = 2000
kernel = lowering.build([y, *gradients], [x, z, weight, dy])
random = np.random.default_rng(0)
shapes = [(POINTS, 3), (POINTS, 3), (POINTS,), (POINTS,)]
arrays = [random.standard_normal(shape, dtype="float32") for shape in shapes]


def in_numpy(x, z, weight, dy):
    apart = x[:, None] - z
    bumps = np.exp(-np.einsum("ijd,ijd->ij", apart, apart))
    pull = 2 * bumps * weight * dy[:, None]
    dx, dz = -np.einsum("ij,ijd->id", pull, apart), np.einsum("ij,ijd->jd", pull, apart)
    return bumps @ weight, dx, dz, dy @ bumps


for ours, theirs in zip(kernel(*arrays), in_numpy(*arrays), strict=True):
    np.testing.assert_allclose(ours, theirs, atol=1e-3)
print(f"Value and gradient at {POINTS} x {POINTS} points, best of 3\n")
for name, function in (("tegrad", kernel), ("NumPy, derived by hand", in_numpy)):
    seconds = min(timeit.repeat(lambda function=function: function(*arrays), number=1, repeat=3))
    print(f"{1000 * seconds:8.1f} ms  {name}")
