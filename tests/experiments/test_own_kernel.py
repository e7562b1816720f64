"""A user's `Kernel` gets all that a built-in experiment has."""

import os
import re
from dataclasses import replace

import pytest

import syscost as sc
from sites import charts_in, write_notebook
from support import CHECKOUT, cli_here, timed, timing
from syscost.core.installation import REFERENCE_RUNS
from syscost.core.run import load_run, save_run
from syscost.experiments import kernel as own
from syscost.host.limits import choose_cpu, other_cores
from syscost.results.recording import Recording
from syscost.study.publish import PublishOptions, publish

ROUGH = {"budget": 0.2, "rounds": 1, "progress": False}
STEP = "long step(void) { return 1; }"
# Its variants are words of C's and libc's, and one step in four is rare.
COUNTING = sc.Kernel(
    "counting",
    """
    static long steps;
    long step(void) {
        sent += pages * (IS(op, fork) ? 10 : IS(op, int) ? 20 : 0);
        rare += ++steps % 4 == 0;
        return 0;
    }""",
    metrics={"sent": "bytes", "rare": ""},
)
needs_second_core = pytest.mark.skipif(not other_cores(choose_cpu()), reason="needs a second core")


def measure(source, metrics=(), **settings):
    return sc.measure(sc.Kernel("mine", source, metrics=metrics), **ROUGH | settings)


@pytest.fixture(scope="module")
def counted():
    return sc.measure(COUNTING, pages=[1, 16], **ROUGH | {"rounds": 6})


@pytest.fixture
def saved(counted, tmp_path, monkeypatch):
    """The run's file, as a process that never compiled its code would meet it."""
    counted.save(tmp_path / "run.parquet")
    monkeypatch.setattr(own, "_compiled", set())
    return tmp_path / "run.parquet"


def test_variants_default_to_every_word_and_metrics_are_per_step(counted):
    sent = counted.table.set_index(["op", "pages"])["sent"].to_dict()
    assert sent == {("fork", 1): 10, ("fork", 16): 160, ("int", 1): 20, ("int", 16): 320}
    assert counted.estimate("sent", op="int", pages=16) == sc.Estimate(320, 320, 320)
    assert list(counted.table["rare"]) == pytest.approx([0.25] * 4, abs=0.02)


def test_the_card_and_the_charts_use_the_kernels_own_words(counted):
    assert "Run: counting" in str(counted)
    assert "sent is in bytes per step" in str(counted)
    assert "Time per step, by pages" in counted.chart().description
    described = counted.chart("sent").description
    assert "sent per step (bytes)" in described
    assert "fork: 10 at 1 to 160 at 16" in described


def test_a_saved_run_and_its_table_load_and_chart_with_nothing_compiled(
    counted, saved, monkeypatch
):
    monkeypatch.delattr(own, "compile_kernel")
    loaded = sc.load(saved)
    assert loaded.to_json() == counted.to_json()
    assert loaded.chart("sent").to_dict() == counted.chart("sent").to_dict()
    counted.table.to_csv(saved.with_suffix(".csv"))
    assert "10 at 1 to 160 at 16" in sc.load(saved.with_suffix(".csv")).chart("sent").description


def test_a_repeat_runs_a_files_code_only_if_it_is_trusted(saved):
    with pytest.raises(sc.SyscostError, match="would run with your permissions"):
        sc.repeat(saved)
    assert cli_here("repeat", saved).returncode == 2
    again = saved.with_name("again.parquet")
    assert cli_here("repeat", saved, "--trust-source", "--out", again).returncode == 0
    assert list(sc.compare(saved, again).table["added_sent"]) == [0] * 4


def test_code_that_was_measured_here_repeats_unasked_but_not_once_it_is_edited(tmp_path):
    run = measure("long step(void) { seen += n; return 0; }", ["seen"], n=7)
    assert sc.repeat(run, progress=False).estimate("seen").value == 7
    save_run(replace(run._run, plan=run.plan | {"source": STEP + "//"}), tmp_path / "edited")
    with pytest.raises(sc.SyscostError, match="would run with your permissions"):
        sc.repeat(tmp_path / "edited")


def test_a_repeat_with_other_code_says_so():
    run = measure("long step(void) { seen += n; return 0; }", ["seen"], n=7)
    doubled = sc.Kernel("mine", "long step(void) { seen += 2 * n; return 0; }", metrics=["seen"])
    again = sc.repeat(run, kernel=doubled, progress=False)
    assert again.estimate("seen").value == 14
    assert "not the earlier run's" in again.warnings[-1]
    with pytest.raises(sc.SyscostError, match="That run is of mine"):
        sc.repeat(run, kernel=COUNTING)


def test_a_stopped_run_resumes_only_with_the_same_code(tmp_path):
    options = {"out": tmp_path / "run", "rounds": 2}
    source = STEP + "void helper(long index) {}"
    run = measure(source, **options)._run
    first = run.samples[run.samples["round"] == 0]
    save_run(replace(run, samples=first, rounds=run.rounds[:1]), tmp_path / "run")
    with pytest.raises(sc.SyscostError, match="other code"):
        measure(source + "//", resume=True, **options)
    assert set(measure(source, resume=True, **options).samples["round"]) == {0, 1}


@timed
def test_every_step_is_prepared_and_none_of_that_is_timed_or_counted():
    source = """
    static long ready;
    void prepare(void) { usleep(1000); ready = 1; }
    long step(void) { prepared += ready; ready = 0; return 0; }"""
    run = measure(source, ["prepared"])
    assert run.estimate("prepared").value == 1
    assert run.plan["counters"]["events"] == []
    # A step that follows a sleep may be too slow for the warning.
    brief = measure(source.replace("usleep(1000); ", ""), ["prepared"])
    with timing():
        assert run.estimate("ns").value < 20_000
        assert any("each step is timed alone" in warning for warning in brief.warnings)


def test_a_prepare_that_the_code_calls_is_an_ordinary_function():
    source = "void prepare(void) { calls++; } long step(void) { prepare(); return 0; }"
    run = measure(source, ["calls"])
    assert run.estimate("calls").value == 1
    assert any("calls prepare itself" in warning for warning in run.warnings)


@needs_second_core
def test_a_helper_runs_on_another_core_which_a_repeat_chooses_afresh():
    source = """
    #include <sched.h>
    static volatile long seen = -1;
    void helper(long index) { seen = index ? -1 : sched_getcpu(); }
    long step(void) {
        while (helpers && seen < 0);
        where += helpers ? seen : sched_getcpu();
        return 0;
    }"""
    run = measure(source, ["where"])
    cpu, other = choose_cpu(), other_cores(choose_cpu())[0]
    assert run.table.set_index("helpers")["where"].to_dict() == {0: cpu, 1: other}
    assert run.estimate("helper_ns", helpers=0).value is None
    assert not any("one CPU" in warning for warning in run.warnings)
    moved = sc.repeat(run, cpu=other, progress=False)
    assert list(moved.table["where"]) == [other, other_cores(other)[0]]


@needs_second_core
@timed
def test_a_helpers_calls_are_timed():
    source = "void helper(long index) { usleep(100); } long step(void) { return usleep(2000); }"
    helper_ns = measure(source, helpers=1).estimate("helper_ns").value
    with timing():
        assert 80_000 < (helper_ns or 0) < 5_000_000


def test_more_helpers_than_cores_are_left_out_with_the_cause():
    source, many = STEP + "void helper(long index) {}", os.cpu_count()
    run = measure(source, helpers=[0, many])
    assert list(run.table["helpers"]) == [0]
    assert f"helpers={many} needs {many + 1} cores" in run.warnings[0]
    with pytest.raises(sc.SyscostError, match="one for each helper"):
        measure(source, helpers=many)


def test_the_codes_own_threads_are_reported_as_sharing_its_cpu():
    source = """
    #include <pthread.h>
    static pthread_t thread;
    static void *rest(void *unused) { pause(); return unused; }
    void setup(void) { pthread_create(&thread, 0, rest, 0); }
    void cleanup(void) { pthread_cancel(thread); pthread_join(thread, 0); }"""
    warnings = " ".join(measure(source + STEP).warnings)
    assert re.search(r"started 1 thread that inherited the one CPU.*helper\(", warnings)


def test_settings_may_share_names_with_counters_and_with_a_sweeps_settings():
    source = "long step(void) { sum += branches + rate + reads; return 0; }"
    run = measure(source, ["sum"], branches=1, rate=[10, 20], reads=100)
    assert list(run.table["sum"]) == [111, 121]
    assert set(run.samples["branches"]) == {1}
    assert list(sc.compare(run, run).table["rate"]) == [10, 20]


def test_the_explorer_measures_a_kernel():
    explorer = sc.explore(COUNTING, pages=2, op="fork", budget=0.2, rounds=1)
    explorer.start()
    run = explorer.wait()
    explorer.close()
    assert (run.experiment, run.estimate("sent").value) == ("counting", 20)


def test_a_recording_knows_a_kernel_by_its_code(tmp_path):
    def run(recording, source):
        return recording.run(sc.measure, [sc.Kernel("mine", source)], ROUGH).to_json()

    assert run(Recording(tmp_path, may_add=True), STEP) == run(Recording(tmp_path), STEP)
    with pytest.raises(sc.SyscostError, match="no recording"):
        run(Recording(tmp_path), STEP.replace("1", "2"))


def test_a_notebook_with_a_kernel_is_published_with_its_run_and_chart(tmp_path):
    cell = f"""import syscost as sc
kernel = sc.Kernel("counting", {COUNTING.source!r}, metrics={COUNTING.metrics})
sc.measure(kernel, pages=[1, 16], budget=0.2, rounds=1).chart("sent")"""
    notebook = write_notebook(tmp_path / "mine.ipynb", "# Mine", cell)
    publish(PublishOptions(str(REFERENCE_RUNS), tmp_path / "site", [notebook], course=False))
    kept = map(load_run, (tmp_path / "site/runs/cells").iterdir())
    assert [run.plan["source"] for run in kept if run.experiment == "counting"] == [COUNTING.source]
    assert "image/png" in charts_in(tmp_path / "site/notebooks/mine.ipynb")[0]


def test_the_manuals_example_runs():
    manual = (CHECKOUT / "docs/experiments.md").read_text()
    (example,) = re.findall(r"```python\n(source = .*?)\nrun = ", manual, re.S)
    exec(example, made := {"sc": sc})
    run = sc.measure(made["unmap"], pages=16, helpers=0, **ROUGH)
    freed = run.table.set_index("op")["freed"].to_dict()
    assert freed == dict.fromkeys(["munmap", "dontneed"], 16 * os.sysconf("SC_PAGESIZE"))
    assert (run.plan["compiler_warnings"], set(run.samples["step_result"])) == ("", {0})


def test_a_compile_error_is_at_the_sources_own_line():
    with pytest.raises(sc.SyscostError, match=r"(?s)source:3:.*missing.* 3 \|"):
        measure("long step(void) {\n n++;\n return missing; }", ["sent"], n=1)


@pytest.mark.parametrize(
    ("name", "header"),
    [("int", ""), ("read", ""), ("linux", ""), ("step", ""), ("time", "time"), ("errno", "errno")],
)
def test_a_setting_that_clashes_with_a_name_in_c_is_named(name, header):
    source = (f"#include <{header}.h>\n" if header else "") + STEP
    with pytest.raises(sc.SyscostError, match=f"^The setting {name} becomes a C variable, but"):
        measure(source, n=1, **{name: 1})


@pytest.mark.parametrize(
    ("source", "arguments", "cause"),
    [
        (STEP, {"metrics": ["write"]}, "The metric write becomes a C variable"),
        (STEP, {"metrics": ["ns"]}, "uses the name ns"),
        (STEP, {"metrics": {"sent": "<b>"}}, "unit of sent"),
        (STEP, {"metrics": ["n"], "n": 1}, "both a setting and a metric"),
        (STEP, {"n": []}, "no values"),
        (STEP, {"op": "fork"}, r"never tests IS\(op, fork\)"),
        ("long step(void) { return IS(op, fork); }", {"op": "mmap"}, r"IS\(op, mmap\).*: fork"),
        (STEP, {"helpers": 1}, r"void helper\(long index\)"),
        (STEP + "void prepare(long n) {}", {}, "prepare takes no arguments"),
        (None, {}, "text of its C code"),
    ],
)
def test_bad_input_names_its_cause(source, arguments, cause):
    with pytest.raises(sc.SyscostError, match=cause):
        measure(source, **arguments)


def test_a_kernel_needs_a_name_of_its_own():
    with pytest.raises(sc.SyscostError, match="name comes first"):
        sc.Kernel(STEP, "mine")
    with pytest.raises(sc.SyscostError, match="sweep is a built-in experiment"):
        sc.measure(sc.Kernel("sweep", STEP))


# A unit of `prepare` takes five times as long as one of `step`.
WAITING = sc.Kernel(
    "waiting",
    """
    #include <time.h>
    static long now(void) {
        struct timespec time;
        clock_gettime(CLOCK_MONOTONIC, &time);
        return time.tv_sec * 1000000000L + time.tv_nsec;
    }
    static long spin(long ns) { long end = now() + ns; while (now() < end); return end; }
    void prepare(void) { spin(10000 * units); }
    long step(void) { return spin(20000 + 2000 * units); }""",
)


@timed
def test_a_formula_finds_a_kernels_known_terms_and_none_of_its_preparation():
    run = sc.measure(WAITING, units=[1, 4, 8, 16, 32], budget=1, rounds=6, progress=False)
    model = sc.fit(run, formula="ns ~ units")
    fixed, slope = (term.estimate for term in model.terms.values())
    assert slope.low <= slope.value <= slope.high
    assert "units" in model.chart().description
    with timing():
        assert slope.value == pytest.approx(2000, rel=0.1)
        assert fixed.value == pytest.approx(20_000, rel=0.1)
        assert model.validation["within_tolerance"] == 5
