"""`tegrad report`: statuses, isolation, baselines, and what it writes."""

import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest

import te
from autodiff.runtime.gradcheck.random_inputs import draw
from perf_reports import Case, Input, Section
from perf_reports.catalogue import SECTIONS
from perf_reports.cli import main
from perf_reports.support.checking import check_case

FAULTY = Path(__file__).with_name("faulty_cases.py")
ROOT = Path(__file__).parents[3]
LIBRARY = [case for section in SECTIONS for case in section.cases]


def rows_in(folder):
    report = json.loads(Path(folder, "support.json").read_text(), parse_constant=pytest.fail)
    assert report["format"] == 1
    return {row["name"]: row for row in report["rows"]}


@pytest.fixture(scope="module")
def faulty(tmp_path_factory):
    folder = tmp_path_factory.mktemp("report") / "new" / "folder"
    arguments = ["report", str(FAULTY), "--out", str(folder), "--jobs", "2"]
    assert main(arguments) == 1
    return folder


@pytest.mark.parametrize(
    ("name", "status", "cause"),
    [
        ("before", "supported", "^$"),
        ("wrong gradient", "needs_debugging", r"by x\[\d, \d\] is .*finite differences give"),
        ("wrong forward", "needs_debugging", r"double\[\d, \d\] is .*the reference gives"),
        ("wrong shape", "needs_debugging", r"\[\(3, 4\)\], but the reference gives \[\(4, 3\)\]"),
        ("segfault", "needs_debugging", "killed by signal 11"),
        ("exits", "needs_debugging", "exited with status 0"),
        ("raises", "needs_debugging", "KeyError"),
        ("missing", "easy_to_add", "not yet"),
        ("dear", "needs_thought", r"12 iterations, over 1\.5 times 7"),
        ("outside", "unable_to_check", "is NaN"),
        ("bad reference", "unable_to_check", "The reference raised AttributeError"),
        ("known", "needs_thought", "finite differences"),
        ("mended", "supported", "its severity can go"),
        ("<b>|x", "supported", "^$"),
    ],
)
def test_each_fault_costs_only_its_own_row(faulty, name, status, cause):
    row = rows_in(faulty)[name]
    assert (row["status"], row["known_failure"]) == (status, name == "known")
    assert re.search(cause, row["cause"])


def test_a_hang_costs_only_its_own_row(tegrad):
    Path("cases.py").write_text(
        "import time\nfrom perf_reports import *\nSECTIONS = [Section('s', "
        "[Case('hangs', lambda: time.sleep(600)), Case('next', lambda: 1 / 0)])]"
    )
    status, out, _ = tegrad("report", "cases.py", "--timeout", 2, "--jobs", 1)
    assert status == 1
    assert "hangs: needs debugging. It was stopped after 2 s" in out
    assert "ZeroDivisionError" in rows_in(".")["next"]["cause"]


def test_a_row_has_its_figures_and_its_own_log(faulty):
    rows = rows_in(faulty)
    good = rows["before"]
    assert (good["gradient_cost"], good["cost_ratio"], good["log"]) == ([12, 12, 12], 1, "")
    assert good["forward_error"] == good["gradient_error"] == 0
    assert "dx[i, j]" in good["gradient"]
    assert rows["wrong gradient"]["gradient_error"] == pytest.approx(1 / 3)
    assert "faulty_cases.py" in rows["segfault"]["log"]
    assert [name for name, row in rows.items() if "some <i>output" in row["log"]] == ["raises"]


def test_names_stay_text(faulty):
    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            tags.append(tag)
            assert not {"src", "href"} & dict(attributes).keys()

        def handle_data(self, data):
            texts.append(data)

    tags, texts = [], []
    Page().feed((faulty / "support.html").read_text())
    assert "<b>|x" in texts
    assert (tags.count("b"), tags.count("i"), tags.count("script")) == (0, 0, 1)
    assert tags.count("details") == len(rows_in(faulty))
    markdown = (faulty / "support.md").read_text()
    assert "| &lt;b&gt;\\|x | supported |" in markdown
    assert "## Faults \\| \\*all\\*" in markdown
    assert not any("<" in line for line in markdown.splitlines() if not line.startswith("    "))


def test_costs_have_named_columns_beside_their_shapes(faulty):
    lines = (faulty / "support.md").read_text().splitlines()
    headings, row = (
        [cell.strip() for cell in next(x for x in lines if x.startswith(start)).split("|")]
        for start in ("| Operator", "| before")
    )
    cells = dict(zip(headings, row, strict=True))
    named = ("Shapes", "Iterations", "Multiplications", "Memory", "Ratio")
    assert [cells[name] for name in named] == ["x: 3x4", "12", "12", "12", "1.00"]
    assert all(any(line.startswith(f"| {name} | ") for line in lines) for name in named[1:])


@pytest.mark.long
@pytest.mark.skipif(not shutil.which("chromium"), reason="There is no Chromium.")
def test_a_click_on_a_heading_sorts_the_rows(faulty, tmp_path):
    click = "<script>document.querySelectorAll('.heads button')[3].click()</script>"
    (tmp_path / "page.html").write_text((faulty / "support.html").read_text() + click)
    command = ["chromium", "--headless", "--no-sandbox", "--disable-background-networking"]
    command += [f"--user-data-dir={tmp_path}", "--dump-dom", (tmp_path / "page.html").as_uri()]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120).stdout
    rows = re.findall(r"<summary>.*?</summary>", page, re.DOTALL)
    errors = [re.findall(r'class="figure" data-order="(.*?)"', row)[1] for row in rows]
    known = [float(error) for error in errors if error]
    assert len(set(known)) > 1
    assert known == sorted(known, reverse=True)
    assert errors[len(known) :] == [""] * (len(rows) - len(known))


def test_the_example_passes_with_its_known_failure(tegrad):
    status, out, _ = tegrad("report", ROOT / "examples" / "operator_report.py")
    assert status == 0
    assert "4 rows: 3 supported, 1 unable to check" in out


def test_a_baseline_names_what_fell_or_grew(tegrad, faulty):
    report = json.loads((faulty / "support.json").read_text())
    for row in report["rows"]:
        row["status"] = "supported"
        row["gradient_cost"] = [7 if row["name"] == "before" else 8, 12, 12]
    Path("support.json").write_text(json.dumps(report))
    arguments = ("report", FAULTY, "--baseline", "support.json", "--jobs", 1)
    status, out, _ = tegrad(*arguments, "-k", "bef*", "-k", "know", "-k", "mended")
    assert status == 1
    assert out.splitlines()[:-1] == [
        "The gradient cost of before grew to 12 iterations, over 1.5 times 7.",
        "known fell from supported to needs thought.",
    ]
    assert "- known fell from" in Path("support.md").read_text()
    assert tegrad(*arguments, "-k", "known").status == 0


def test_a_baseline_names_a_case_that_is_missing(tegrad, faulty):
    report = json.loads((faulty / "support.json").read_text())
    (before,) = (row for row in report["rows"] if row["name"] == "before")
    report["rows"] = [before | {"section": "Moved"}, before | {"name": "before_gone"}]
    Path("old.json").write_text(json.dumps(report))
    arguments = ("report", FAULTY, "--baseline", "old.json", "--jobs", 1)
    for pattern in ("before", "gone"):
        status, out, _ = tegrad(*arguments, "-k", pattern)
        (line,) = out.splitlines()[:-1]
        assert (status, line.split(".")[0]) == (1, "before_gone is missing")


def through_half(x):
    return x.astype("float16").astype(x.dtype)


@pytest.mark.parametrize(
    ("operator", "reference"),
    [
        (through_half, lambda x: x),
        (lambda x: (x * 1.001, x.astype("float16")), lambda x: (x, x)),
    ],
)
def test_a_narrow_stage_or_output_does_not_loosen_the_tolerance_of_another(operator, reference):
    row = check_case(Case("narrow", operator, [(50,)], reference=reference))
    assert row.status.value == "needs_debugging"
    assert 1e-4 < row.forward_error < 2e-2


@pytest.mark.parametrize("dtype", ["bfloat16", "complex64"])
def test_a_case_may_be_narrow_or_complex(dtype):
    right = Case("square", lambda x: x * x, [(50,)], reference=np.square, dtype=dtype)
    assert check_case(right).status.value == "supported"
    wrong = Case("square", right.operator, [(50,)], reference=lambda x: x * abs(x), dtype=dtype)
    assert "the reference gives" in check_case(wrong).cause


def test_the_catalogue_is_the_library_and_is_what_the_committed_report_shows():
    assert sorted(case.name for case in LIBRARY) == sorted(te.ops.__all__)
    committed = (ROOT / "perf_reports" / "results" / "support.md").read_text()
    assert re.findall(r"^\| (\w+) \| supported", committed, re.M) == [c.name for c in LIBRARY]


@pytest.mark.parametrize("case", LIBRARY, ids=lambda case: case.name)
def test_each_library_row_matches_its_reference(case):
    traced, rng = case.trace(), np.random.default_rng(1)
    feed = {x: draw(x, spec, traced.sizes, rng) for x, spec in traced.ranges.items()}
    expected = case.reference(*feed.values(), **case.options)
    expected = expected if isinstance(expected, list | tuple) else [expected]
    for actual, wanted in zip(te.evaluate(traced.outputs, feed), expected, strict=True):
        assert actual.shape == np.shape(wanted)
        np.testing.assert_allclose(actual, wanted, 1e-4, 1e-5 * np.abs(wanted).max())


def test_library_rows_with_routines_and_scans_run_compiled(tegrad):
    status, out, _ = tegrad("report", "-k", "nms", "-k", "median", "-k", "nonzero", "-k", "cumprod")
    assert (status, out.split(".")[0]) == (0, "4 rows: 4 supported")


def test_a_tolerance_decides_what_passes():
    def status(**options):
        return check_case(
            Case("c", te.tanh, [(4,)], lambda x: np.tanh(x) * 1.001, **options)
        ).status

    assert (status(), status(tolerance=0.01)) == ("needs_debugging", "supported")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import nowhere", "cases.py, line 1, does not import: ModuleNotFoundError"),
        ("def", "does not import: SyntaxError"),
        ("raise SystemExit", "does not import: SystemExit"),
        ("", "must define SECTIONS"),
        ("SECTIONS = []", "hold no cases"),
        ("SECTIONS = [Section('s', [Case('a', abs)] * 2)]", "has 2 cases named 'a'"),
    ],
)
def test_a_bad_file(mistake, source, message):
    Path("cases.py").write_text(f"from perf_reports import *; {source}")
    assert message in mistake("report", "cases.py")


def test_bad_arguments(mistake):
    Path("cases.py").touch()
    assert "no Python file case.py. Did you mean cases.py?" in mistake("report", "case.py")
    assert "No case matches 'sofmax'. Did you mean softmax?" in mistake("report", "-k", "sofmax")
    assert "Cannot write to cases.py" in mistake("report", "--out", "cases.py")
    assert "--jobs must be at least 1" in mistake("report", "--jobs", 0)
    for text in ("", "[]", '{"format": 2}', '{"format": 1, "rows": [{}]}'):
        Path("old.json").write_text(text)
        assert "must be a support.json" in mistake("report", "--baseline", "old.json")


def test_bad_cases():
    for kind, message, make in [
        (TypeError, "a name and then a function", lambda: Case(abs, "abs")),
        (TypeError, "must be a list of shapes", lambda: Case("a", abs, (8, 64))),
        (ValueError, "Use one of: easy_to_add", lambda: Case("a", abs, severity="bad")),
        (ValueError, "budget of a must be", lambda: Case("a", abs, budget=100)),
        (ValueError, "needs a shape, or values", Input),
        (TypeError, "takes a list of Case objects", lambda: Section("s", [abs])),
    ]:
        with pytest.raises(kind, match=message):
            make()
