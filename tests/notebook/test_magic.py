"""The %%kernel magic, in a real IPython shell."""

import tempfile

import pytest
from IPython.core.error import UsageError
from IPython.core.interactiveshell import InteractiveShell

import syscost as sc
from support import is_running, skip_if_every_call_flushes, timed, timing, wait_until

STEP = "long step(void) { return 1; }"
ROUGH = " --budget 0.3 --rounds 2"


@pytest.fixture(scope="module")
def shell():
    shell = InteractiveShell()
    shell.run_line_magic("load_ext", "syscost")
    return shell


@pytest.fixture
def kernel(shell):
    return lambda line, code: shell.run_cell_magic("kernel", line + ROUGH, code)


@timed
def test_settings_reach_the_code_and_treatments_apply(kernel, shell, tmp_path, capsys):
    code = """
    #include <stdio.h>
    static long *ready;
    char *text = "http://x/*"; void setup(void) { ready = calloc(1, 8); puts(text); }
    void cleanup(void) { free(ready); ready = NULL; }
    long step(void) {
        if (calls != 1 && calls != 16) abort();
        for (long i = 0; i < calls; i++) syscall(SYS_getppid);
        return *ready;
    }"""
    assert kernel("calls=1, 16 --into run treatment=none,seccomp --assembly", code) is None
    run = shell.user_ns["run"]
    ns, added = (run.table.set_index(["treatment", "calls"])[name] for name in ("ns", "added_ns"))
    assert "syscall" in capsys.readouterr().out

    run.save(tmp_path / "run")
    kept = sc.load(tmp_path / "run")
    assert kept.plan["source"] == code
    assert tempfile.gettempdir() not in str(kept.plan)
    assert "by calls" in kept.chart().description
    with timing():
        assert 0.65 < ns["none", 16] / 16 / ns["none", 1] < 1.5
        assert 0.65 < added["seccomp", 16] / 16 / 500 < 1.5
        assert abs(added["none", 16]) < added["seccomp", 16] / 4


@timed
def test_a_flush_costs_each_page_that_the_code_reads_a_walk(kernel):
    """The pages are read out of order, or a prefetcher would make their walks early."""
    code = """
    #include <sys/mman.h>
    #define SPACING (9 * 4096 + 64)
    static char *memory;
    void setup(void) {
        memory = mmap(0, 256 * SPACING, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        madvise(memory, 256 * SPACING, MADV_NOHUGEPAGE);
        for (long i = 0; i < 256; i++)
            *(long *)(memory + i * SPACING) = (37 * i + 1) % 256 * SPACING;
    }
    long step(void) {
        long at = 0;
        for (long i = 0; i < touched; i++) at = *(long *)(memory + at);
        return at;
    }"""
    run = kernel("touched=0,256 treatment=none,flush", code)
    skip_if_every_call_flushes(run)
    added = run.table.set_index(["treatment", "touched"])["added_ns"]
    per_page = (added["flush", 256] - added["flush", 0]) / 256
    with timing():
        # The run's own check times a flush in a loop of syscost's.
        assert 3 * per_page > run.flush_checks["base"].flush_ns.value > 2
        assert per_page > 4 * abs(added["none", 256]) / 256


def test_a_compile_error_shows_the_compilers_message_at_the_cells_own_line(kernel):
    """The magic itself is on the cell's first line."""
    with pytest.raises(UsageError, match=r"cell:3:.*missing"):
        kernel("", "long step(void) {\n return missing; }")


def test_a_cell_names_its_run_and_has_variants_metrics_and_a_file(kernel, tmp_path):
    code = "long step(void) { sent += IS(op, fork) ? 3 : 5 * IS(op, mmap); return 0; }"
    kernel(f"op=fork,mmap --name mine --metric sent:bytes --out {tmp_path}/run", code)
    run = sc.load(tmp_path / "run")
    assert (run.experiment, run.plan["metrics"]) == ("mine", {"sent": "bytes"})
    assert list(run.table["sent"]) == [3, 5]


def test_a_cell_defines_a_kernel_that_keeps_the_cells_line_numbers(kernel, shell):
    assert kernel("--define broken", "long step(void) {\n return missing; }") is None
    with pytest.raises(sc.SyscostError, match=r"cell:3:.*missing"):
        sc.measure(shell.user_ns["broken"])


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("long step(void) { return *(volatile long *)8; }", "Segmentation fault"),
        ("long step(void) { for (;;); }", "loop for ever"),
        ("void setup(void) { for (;;); } long step(void) { return 0; }", "loop for ever"),
        ("long step(void) { exit(0); }", "exited before the end"),
    ],
)
def test_bad_code_is_an_error_and_the_shell_lives(kernel, code, cause):
    with pytest.raises(UsageError, match=cause):
        kernel("--time-limit 1" if "for (;;)" in code else "", code)


def test_a_process_that_the_code_starts_ends_with_its_round(kernel, tmp_path):
    kernel(
        "",
        f"""#include <stdio.h>
        void setup(void) {{
            int child = fork();
            if (!child) pause();
            FILE *log = fopen("{tmp_path}/child", "w");
            fprintf(log, "%d", child);
            fclose(log);
        }}
        long step(void) {{ return 1; }}""",
    )
    wait_until(lambda: not is_running(int((tmp_path / "child").read_text())))


@pytest.mark.parametrize(
    ("line", "code", "cause"),
    [
        ("", "return 1;", "must define step"),
        ("", "void step(void) {}", "return a result"),
        ("treatment=seccomp", "long step(void) { return getppid(); }", r"through syscall\(\)"),
        ("a;b=1", STEP, "name of a C variable"),
        ("round=1", STEP, "uses the name round"),
        ("n=1 n=2", STEP, "each setting once"),
        ("n=-1", STEP, "Bad n"),
        ("n=65,536", STEP, "write 65536"),
        ("--into 1x", STEP, "name of a variable"),
        ("n=1 --define mine", STEP, "measures nothing"),
    ],
)
def test_bad_input_names_its_cause(kernel, line, code, cause):
    with pytest.raises(UsageError, match=cause):
        kernel(line, code)
