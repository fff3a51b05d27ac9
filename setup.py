"""Packaging. The C headers in csrc/ ship as the package lowering.csrc."""

from setuptools import find_packages, setup

PACKAGES = ("te", "autodiff", "lowering", "perf_reports")

setup(
    packages=[
        *find_packages(include=[pattern for name in PACKAGES for pattern in (name, f"{name}.*")]),
        "lowering.csrc",
    ],
    package_dir={"lowering.csrc": "csrc"},
    package_data={"": ["py.typed", "*.h", "*.c", "templates/*.jinja"]},
)
