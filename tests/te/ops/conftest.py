def pytest_terminal_summary(terminalreporter):
    """The totals of test_opinfo.py."""
    reports = [r for kind in ("passed", "failed") for r in terminalreporter.stats.get(kind, ())]
    counts = [value for r in reports for key, value in r.user_properties if key == "samples"]
    if counts:
        totals = {key: sum(count[key] for count in counts) for key in counts[0]}
        listed = ", ".join(f"{total} {key}" for key, total in totals.items())
        terminalreporter.write_line(f"PyTorch's samples of {len(counts)} operators: {listed}.")
