"""An imaginary machine, so that tests of the time model time nothing."""

from lowering.cost.timing import probes
from lowering.cost.timing.machine import WORKING_SET_BYTES, Machine
from lowering.target import host

CYCLE = 1e-9 / 3
LANES = host().vector_bytes // 4
MEMORY_BYTES_PER_SECOND = 1e10


def _curves(threads):
    rates = [2e11 * threads if n <= 2**22 else MEMORY_BYTES_PER_SECOND for n in WORKING_SET_BYTES]
    per_byte = [1 / rate for rate in rates]
    return {"read": per_byte, "write": per_byte, "random": [256 * each for each in per_byte]}


_CYCLES = dict.fromkeys(probes.instruction_probes(4 * LANES), 10) | {
    **{"cycle": 1, "multiply": 0.5, "add": 0.5, "any": 0.33, "load": 0.5, "store": 1},
    **{"split load": 1, "split store": 2, "multiply latency": 4, "add latency": 4},
    **{
        "call": 6000,
        "wide call": 9000,
        "fork": 6000,
        "aligned result": 0,
        "fresh result": 0,
        "fresh scratch": 0,
    },
}
IMAGINARY = Machine(
    4 * LANES, 4, 4.0, {name: n * CYCLE for name, n in _CYCLES.items()}, _curves(1), _curves(4)
)
