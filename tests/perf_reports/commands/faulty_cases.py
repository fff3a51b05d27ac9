"""A report file in which each case has one kind of fault, or none."""

import ctypes
import os

import numpy as np

import te
from perf_reports import Case, Input, Section

X = [(3, 4)]


def double(x):
    return 2 * x


def wrong_rule(x):
    return te.custom_gradient(2 * x, [x], lambda y, deps, head: [3 * head])


def raises(x):
    print("some <i>output</i>\n```")
    raise KeyError("<script>alert(1)</script>")


def missing(x):
    raise NotImplementedError("not yet")


SECTIONS = [
    Section(
        "Faults | *all*",
        [
            Case("before", double, X, double, budget=(12, 12, 12)),
            Case("wrong gradient", wrong_rule, X, double),
            Case("wrong forward", double, X, lambda x: 2.01 * x),
            Case("wrong shape", double, X, lambda x: 2 * x.T),
            Case("segfault", lambda x: ctypes.string_at(0), X),
            Case("exits", lambda x: os._exit(0), X),
            Case("raises", raises, X),
            Case("missing", missing, X),
            Case("dear", double, X, budget=(7, 12, 12)),
            Case("outside", te.log, X),
            Case("bad reference", double, X, lambda x: x.nothing),
            Case("known", wrong_rule, X, severity="needs_thought", comment="On purpose."),
            Case("mended", double, X, severity="needs_debugging"),
            Case("<b>|x", te.ops.take, ["N:float16", Input("5:int8")], np.take, sizes={"N": 3}),
        ],
    )
]
