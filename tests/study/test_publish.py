"""Publishing a user's own notebook, replaying it, and measuring it again."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import pytest

import syscost as sc
from sites import charts_in, open_page, snapshot, write_notebook
from support import FIXTURES, SYSCOST, cli, cli_here, is_running, made_up_run, wait_until
from syscost.core.files import claim
from syscost.core.installation import REFERENCE_RUNS
from syscost.core.run import load_run, save_run
from syscost.sampling.worker import Records, Refusal
from syscost.study import make
from syscost.study.pages.side_by_side import side_by_side
from syscost.study.plan import Planned
from syscost.study.publish import PublishOptions, publish
from syscost.study.site_folder import Destination

HOSTILE = '</title></script><img src=x onerror="window.hacked=1">'
PROSE = """\
# Mine <script>window.hacked = 1</script>

The root cause is $a_1 < b_1$, and

$$\\frac{x}{y}$$

![A dot](figures/dot.svg) ![Far](https://example.invalid/far.png) [Again](mine.ipynb#More)
[Run](javascript:hacked=1) a vector<int> of **longs**.
<meta http-equiv="refresh" content="0; url=https://example.invalid/">

## More

<details><summary>Hint</summary>

It is **small**.

</details>
"""
CODE = [
    'import syscost as sc\nSOURCE = "live"\nsc.Study(SOURCE)["calls"]',
    "from syscost.course import finding\n"
    'finding("Here.", sc.measure("syscall", call="getpid", budget=0.3, rounds=2))',
    f"import altair as alt\nalt.Chart(alt.Data(values=[{{'a': {HOSTILE!r}}}])).mark_bar()"
    ".encode(y='a:N', tooltip='a:N').properties(description='One bar.')",
    'from IPython.display import HTML\nHTML(\'<script src="https://example.invalid/a.js"></script>'
    '<p style="background:url(https://example.invalid/b)" onclick="x()">kept</p>\')',
    "import getpass, os, socket, sys\n"
    "print(socket.gethostname(), getpass.getuser(), os.path.expanduser('~/x'), file=sys.stderr)",
    "import ipywidgets\nipywidgets.IntSlider()",
    "print(open('notes.txt').read())",
]


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    """One small run, as if from another machine."""
    path = tmp_path_factory.mktemp("study") / "runs/calls.parquet"
    sc.measure("syscall", call=["function", "getpid"], budget=0.3, rounds=2, out=path)
    run = load_run(path)
    other = {"cpu": {"name": f"Other {HOSTILE}"}, "compiler_flags": "-I/home/quenby/include"}
    save_run(replace(run, host=run.host | other), path)
    return path.parents[1]


def published(study, out, *notebooks, **options):
    return publish(PublishOptions(str(study), out, notebooks, course=False, **options))


@pytest.fixture(scope="module")
def first(study, tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    notebook = write_notebook(folder / "mine.ipynb", PROSE, *CODE)
    (folder / "notes.txt").write_text("a note")
    (folder / "figures").mkdir()
    (folder / "figures/dot.svg").write_text(
        '<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"><circle r="4"/></svg>'
    )
    odd = write_notebook(folder / "<b>index & $HOME?.ipynb", "No title.")
    options = {"title": HOSTILE, "attachments": [folder / "notes.txt"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(folder))
        patch.setenv("LOGNAME", "wystan")
        return published(study, folder / "a site", notebook, odd, **options)


@pytest.fixture
def site(first, tmp_path):
    return shutil.copytree(Path(first["report"]).parent, tmp_path / "site")


def test_a_site_carries_its_runs_and_their_checksums(first, site, program):
    checked = subprocess.check_output(
        [program("sha256sum"), "-c", "SHA256SUMS"], cwd=site, text=True
    )
    assert checked.count(": OK\n") == len(snapshot(site)) - 1
    manifest = json.loads((site / "manifest.json").read_text())
    assert [sc.load(site / run["file"]).experiment for run in manifest["runs"]] == ["syscall"] * 2
    assert manifest["packages"]["syscost"] == sc.__version__
    assert first["measuring_s"] > 0
    assert "image/png" in charts_in(site / "notebooks/mine.ipynb")[0]
    assert any(
        "another machine than the study's: cells/measure" in warning
        for warning in first["warnings"]
    )
    assert "measured, on another machine" in first["headlines"][0]["provenance"]


def test_nothing_published_names_the_machine_or_a_home(site):
    stderr = json.loads((site / "notebooks/mine.ipynb").read_text())["cells"][5]["outputs"][0]
    assert stderr["text"] == ["HOST USER ~/x\n"]
    assert not [name for name, data in snapshot(site).items() if re.search(b"quenby|wystan", data)]
    assert sc.load(site / "runs/calls.parquet").host["compiler_flags"] == "-I~/include"
    assert "The root cause" in (site / "mine.html").read_text()


def test_the_pages_work_from_a_file_and_html_stays_text(first, site, page):
    open_page(page, site / "mine.html", charts=1)
    assert page.locator("h1").text_content() == "Mine <script>window.hacked = 1</script>¶"
    assert page.locator(".sidebar-brand-text").inner_text() == HOSTILE
    assert (page.locator("math").count(), page.locator("mfrac").count()) == (2, 1)
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [9]
    assert page.get_by_text("kept", exact=True).last.get_attribute("onclick") is None
    assert page.locator("p", has_text="a vector<int> of longs.").locator("a").count() == 1
    assert "This is a widget" in page.locator("article").inner_text()
    page.locator(".chart .mark-rect path").hover()
    page.locator("#vg-tooltip-element", has_text=HOSTILE).wait_for()

    for kind, mark in (("SVG", b"<svg"), ("PNG", b"\x89PNG")):
        page.evaluate("document.querySelector('.chart details').open = true")
        link = page.get_by_text(f"Save as {kind}")
        # The picture is made as the button goes down.
        link.dispatch_event("mousedown")
        page.wait_for_function("link => /^(blob|data):/.test(link.href)", arg=link.element_handle())
        with page.expect_download() as saved:
            link.dispatch_event("click")
        assert saved.value.path().read_bytes().startswith(mark)

    page.get_by_role("link", name="Again").click()
    assert page.url.endswith("mine.html#More")
    for heading in ("<b>index & $HOME?", "Reproduce this study"):
        page.locator("a.next-page").click()
        page.get_by_role("heading", name=heading).wait_for()
        assert page.evaluate("window.hacked") is None
    page.goto((site / "search.html").as_uri() + "?q=longs")
    page.get_by_role("link", name="Mine <script>window.hacked = 1</script>").last.wait_for()
    page.locator("#search-results li", has_text="<script>").wait_for()
    assert (page.errors, page.outside) == ([], [])
    for left_out in ("far.png was left out", "<script> element was left out"):
        assert any(left_out in warning for warning in first["warnings"])


def test_the_policy_stops_a_request_that_got_past_the_cleaner(site, page):
    open_page(page, site / "index.html", charts=0)
    refused = page.evaluate("""() => new Promise(done => {
        document.addEventListener("securitypolicyviolation", event => done(event.blockedURI));
        new Image().src = "https://example.invalid/late.png";
    })""")
    assert (refused, page.outside) == ("https://example.invalid/late.png", [])


def test_a_replay_is_the_same_with_no_kernels_and_no_linux(site, tmp_path):
    elsewhere = "del os.sched_getaffinity; sys.modules['syscost._kernels'] = None"
    script = f"import os, sys; {elsewhere}; from syscost.cli import main; main()"
    words = json.loads((site / "manifest.json").read_text())["commands"]["replay"].split()[1:]
    before = snapshot(site)
    done = subprocess.run(
        [sys.executable, "-c", script, *words, "--json"], cwd=site, capture_output=True, text=True
    )
    assert "every replayed output is the same" in done.stderr
    outcome = json.loads(done.stdout)
    assert (outcome["replay"]["same"], outcome["measuring_s"]) == (True, 0)
    assert snapshot(tmp_path / "replayed/runs") == snapshot(site / "runs")
    assert snapshot(site) == before


def test_a_replay_names_the_cell_that_differs(study, tmp_path):
    code = ("1 + 1", "import secrets\nsecrets.token_hex()")
    published(study, tmp_path / "site", write_notebook(tmp_path / "dice.ipynb", "# Dice", *code))
    replay = published(tmp_path / "site", tmp_path / "again")["replay"]
    assert not replay["same"]
    assert [(d["notebook"], d["cell"]) for d in replay["differences"]] == [("dice.ipynb", 2)]


def test_measuring_again_shows_both_machines(site, tmp_path, page):
    outcome = published(site, tmp_path / "new", remeasure=True)
    old, new = snapshot(site / "runs"), snapshot(tmp_path / "new/runs")
    assert snapshot(tmp_path / "new/published-runs") == old
    assert old.keys() == new.keys()
    assert all(old[name] != new[name] for name in old)
    runs = [sc.load(folder / "runs/calls.parquet") for folder in (site, tmp_path / "new")]
    assert runs[0].plan["seed"] == runs[1].plan["seed"]

    open_page(page, Path(outcome["comparison"]), charts=2)
    assert f"Other {HOSTILE}" in page.locator("tr", has_text="CPU (differs)").inner_text()
    row = page.locator("tr", has_text="call=getpid").locator("td").all_inner_texts()
    assert row[1:] == [str(run.estimate("ns", call="getpid")) for run in runs]
    assert f"Measured again: {runs[1].warnings[0]}" in page.locator("article").text_content()
    with pytest.raises(sc.SyscostError, match="runs would be lost"):
        published(site, tmp_path / "new", remeasure=True)


@pytest.mark.parametrize(
    ("code", "cause"),
    [("1 / 0", "ZeroDivisionError"), ("import os; os._exit(1)", "Its kernel died")],
)
def test_a_failing_notebook_is_named_and_the_site_stays_whole(study, site, tmp_path, code, cause):
    before = snapshot(site)
    with pytest.raises(sc.SyscostError, match=rf"bad.ipynb failed in code cell 2 .*\. {cause}"):
        published(study, site, write_notebook(tmp_path / "bad.ipynb", "# Bad", "pass", code))
    assert snapshot(site) == before


def test_a_hang_up_ends_every_process_and_leaves_the_site_whole(study, site, tmp_path):
    before, mark, temporary = snapshot(site), tmp_path / "pid", tmp_path / "tmp"
    temporary.mkdir()
    script = "mktemp; echo $PPID $$ >pid; exec sleep 300"
    code = f"import subprocess\nsubprocess.run({script!r}, shell=True)"
    notebook = write_notebook(tmp_path / "slow.ipynb", "# Slow", code)
    command = [*SYSCOST, "publish", study, notebook, "--no-course", "--out", site]
    environment = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(command, stderr=subprocess.PIPE, env=environment) as running:
        kernel, child = wait_until(lambda: mark.exists() and mark.read_text()).split()
        running.stderr.close()
        running.send_signal(signal.SIGHUP)
    assert (running.returncode, is_running(kernel), snapshot(site)) == (130, False, before)
    assert list(temporary.iterdir()) == []
    wait_until(lambda: not is_running(child))


def test_a_new_study_keeps_the_users_notebook_and_every_run_until_it_succeeds(
    tmp_path, monkeypatch
):
    plan = {"calls": Planned("syscall", 0.3, {"call": "getpid"})}
    for module in (make, sys.modules[Planned.__module__]):
        monkeypatch.setattr(module, "STUDY", plan)
    monkeypatch.setattr(make, "course_entries", lambda recorded: [])
    code = "import syscost as sc\nsc.measure('syscall', call='close', budget=0.1, rounds=1)"
    mine = write_notebook(tmp_path / "notebooks/mine.ipynb", "# Mine", code, "open('ready')")
    written, ready = mine.read_bytes(), tmp_path / "notebooks/ready"

    def conduct(resume=False):
        return make.make_study(tmp_path, True, resume, lambda _: None)

    ready.touch()
    assert conduct()["notebooks"] == [str(tmp_path / "executed/mine.ipynb")]
    ready.unlink()
    before = snapshot(tmp_path)
    with pytest.raises(sc.SyscostError, match="FileNotFoundError"):
        conduct()
    assert before.items() <= snapshot(tmp_path).items()
    pending = snapshot(tmp_path / "runs.partial")
    assert len(pending) == 2
    assert all(content != before[f"runs/{name}"] for name, content in pending.items())

    ready.touch()
    conduct(resume=True)
    (cell_run,) = tmp_path.glob("runs/cells/*")
    assert cell_run.read_bytes() == pending[f"cells/{cell_run.name}"]
    assert not (tmp_path / "runs.partial").exists()
    assert mine.read_bytes() == written


def test_bad_input_is_refused_before_anything_is_executed(study, site, tmp_path):
    def refused(cause, *args, **options):
        before = snapshot(tmp_path)
        with pytest.raises(sc.SyscostError, match=cause):
            published(*args, **options)
        assert snapshot(tmp_path) == before

    out, mine = tmp_path / "out", write_notebook(tmp_path / "mine.ipynb", "# Mine", "1 / 0")
    refused("no study in", tmp_path / "nowhere", out)
    refused("no notebook to publish", study, out)
    refused("Cannot read", study, out, tmp_path / "absent.ipynb")
    refused("is not a notebook", study, out, site / "manifest.json")
    refused("is not a notebook", study, out, site / "runs/calls.parquet")
    refused("the same name", study, out, mine, site / "notebooks/mine.ipynb")
    notes = [site / "notebooks/notes.txt", shutil.copy(mine, tmp_path / "notes.txt")]
    deeper = write_notebook(tmp_path / "deeper/mine.ipynb", "# Mine", "1 / 0")
    refused("the same name", study, out, deeper, attachments=notes)
    refused("date is written as", study, out, mine, date="31/01/2025")
    refused("not a web address", study, out, mine, code_url="javascript:go()")
    odd = tmp_path / "odd.ipynb"
    odd.write_text(json.dumps(json.loads(mine.read_text()) | {"nbformat_minor": "x"}))
    refused("is not a notebook", study, out, odd)
    in_r = {"metadata": {"language_info": {"name": "R"}}}
    odd.write_text(json.dumps(json.loads(mine.read_text()) | in_r))
    refused("executes only Python", study, out, odd)
    with claim(out):
        refused("another syscost is writing it", study, out, mine)
    refused("go with --remeasure", study, out, mine, quick=True)
    refused("not a folder", study, mine, mine)
    refused("runs would be lost", site, study)
    refused("replace the published runs", site, site, remeasure=True)
    with pytest.raises(sc.SyscostError, match=r"lacks: reach.*--no-course"):
        publish(PublishOptions(str(study), out))
    (site / "index.html").write_text("precious")
    refused("index.html would be overwritten", study, site, mine)
    (site / "runs/calls.parquet").write_bytes((study / "runs/calls.parquet").read_bytes())
    refused("calls.parquet does not match its checksum", site, out)
    with (site / "SHA256SUMS").open("a") as listing:
        listing.write(f"{'0' * 64}  ../mine.ipynb\n")
    refused("damaged", site, out)


def test_a_study_does_not_overwrite_someone_elses_files(tmp_path):
    (tmp_path / "index.html").write_text("precious")
    assert cli("study", "--out", tmp_path).returncode == 2
    assert snapshot(tmp_path) == {"index.html": b"precious"}


def test_a_new_site_replaces_only_the_old_ones_files_or_none(site, monkeypatch):
    (site / "CNAME").write_text("precious")
    before, rename = snapshot(site), Path.replace

    def full_disk(source, target):
        if source.name == "second":
            raise OSError(28, "No space left on device")
        return rename(source, target)

    monkeypatch.setattr(Path, "replace", full_disk)
    with pytest.raises(sc.SyscostError, match="No space"):
        Destination(site).replace_with({"index.html": b"new", "second": b""})
    assert snapshot(site) == before
    Destination(site).replace_with({"index.html": b"new"})
    assert snapshot(site) == {"index.html": b"new", "CNAME": b"precious"}


def test_an_interrupt_leaves_no_half_built_site(site, monkeypatch):
    remove = shutil.rmtree

    def interrupted(folder):
        signal.raise_signal(signal.SIGINT)
        remove(folder)

    monkeypatch.setattr(shutil, "rmtree", interrupted)
    with pytest.raises(KeyboardInterrupt):
        Destination(site).replace_with({"index.html": b"new"})
    assert snapshot(site) == {"index.html": b"new"}


def test_what_a_failed_attempt_measured_is_used_by_the_next(study, tmp_path):
    code = "import syscost as sc\nsc.measure('syscall', call='close', budget=0.1, rounds=1)"
    mine, out = write_notebook(tmp_path / "mine.ipynb", "# Mine", code, "1 / 0"), tmp_path / "out"
    with pytest.raises(sc.SyscostError, match="ZeroDivisionError"):
        published(study, out, mine)
    kept = snapshot(out / "runs.partial/cells")
    assert published(study, out, write_notebook(mine, "# Mine", code))["measuring_s"] == 0
    assert snapshot(out / "runs/cells") == kept != {}
    assert not (out / "runs.partial").exists()


def test_a_notebook_edited_inside_a_site_is_published_and_left_alone(site):
    mine = write_notebook(site / "notebooks/mine.ipynb", "# Edited")
    written, runs = mine.read_bytes(), snapshot(site / "runs")
    assert published(site, site)["replay"]["changed_files"] == ["notebooks/mine.ipynb"]
    assert "Edited" in (site / "mine.html").read_text()
    assert (mine.read_bytes(), snapshot(site / "runs")) == (written, runs)


def test_a_cell_that_was_turned_into_another_kind_is_an_edit(site):
    path = site / "notebooks/mine.ipynb"
    notebook = json.loads(path.read_text())
    notebook["cells"][0]["cell_type"] = "raw"
    path.write_text(json.dumps(notebook))
    assert not Destination(site).is_free("notebooks/mine.ipynb")


def test_a_run_that_was_only_carried_along_is_not_said_to_be_measured_again(study):
    before, now = ({"own.parquet": sc.load(study / "runs/calls.parquet")} for _ in range(2))
    ((heading, markup),) = side_by_side(before, now, {}).items()
    assert heading == "Not measured again" and ">own<" in markup


def test_every_kind_of_run_can_be_set_beside_another_machines():
    before, now = (
        {path.name: sc.load(path) for path in folder.glob("*.parquet")}
        for folder in (REFERENCE_RUNS, FIXTURES / "contended-study")
    )
    sections = side_by_side(before, now, {})
    assert all("data-spec" in sections[name.removesuffix(".parquet")] for name in now)


def test_a_path_that_the_system_refuses_is_an_ordinary_error(study):
    done = cli_here("publish", study.with_name("n" * 300))
    assert done.returncode == 2
    assert re.search("name too long|no study in", done.stderr)


@pytest.fixture
def vague_study(tmp_path, monkeypatch):
    """A study's folder, and the first of its two findings, which is unsettled."""
    plan = dict.fromkeys(("calls", "batching"), Planned("syscall", 0.05, {"call": "getpid"}))
    planning = sys.modules[Planned.__module__]
    for module in (make, planning):
        monkeypatch.setattr(module, "STUDY", plan)
    monkeypatch.setattr(planning, "_LEAST_TOTAL_S", 0.01)
    monkeypatch.setattr(planning, "QUOTED", {})
    monkeypatch.setattr(make, "course_entries", lambda recorded: [])
    folder = tmp_path / "a study"
    write_notebook(
        folder / "notebooks/mine.ipynb",
        "# Mine",
        'import syscost as sc\nfrom syscost.course import finding\nSOURCE = "live"\n'
        'calls, other = sc.Study(SOURCE).runs("calls", "batching")\n'
        "own = sc.measure('syscall', call='close', budget=0.1, rounds=1)",
        "finding('Vague.', calls, own)",
        "finding('Sure.', other, figures=lambda run: {'a claim': 1})",
    )
    vague, sure = make.make_study(folder, False, False, lambda _: None)["headlines"]
    assert (vague["standing"], sure["standing"], sure["command"]) == ("unsettled", "holds", None)
    return folder, vague


def test_a_finding_is_measured_again_by_its_own_command_and_nothing_else_is(vague_study):
    folder, vague = vague_study
    before = snapshot(folder / "runs")
    shutil.copytree(folder / "runs", folder / "runs.partial")

    refused = cli_here("study", "--again", "mien", "--out", folder)
    assert refused.returncode == 2 and "Did you mean 'mine'?" in refused.stderr
    done = cli_here(*shlex.split(vague["command"])[1:])
    assert done.returncode == 0, done.stderr
    after = snapshot(folder / "runs")
    assert after.keys() == before.keys()
    assert {name for name in after if after[name] != before[name]} == set(vague["runs"])
    budgets = [sc.load(folder / "runs" / name).plan["budget_s"] for name in vague["runs"]]
    assert budgets == pytest.approx([0.15, 0.3])
    assert [path.name for path in folder.glob("*.partial")] == ["runs.partial"]
    assert snapshot(folder / "runs.partial") == before


def test_measuring_again_loses_neither_its_own_runs_nor_the_studys(vague_study, monkeypatch):
    folder, vague = vague_study
    before, said = snapshot(folder / "runs"), []

    def fail(*_):
        raise KeyboardInterrupt

    def again(resume=False):
        return make.measure_again(folder, "mine", resume, said.append)

    with monkeypatch.context() as patch, pytest.raises(sc.SyscostError, match="in: machine"):
        patch.setattr("syscost.host.description.machines_among", lambda _hosts: {"one", "two"})
        again()
    with monkeypatch.context() as patch, pytest.raises(sc.SyscostError, match="Banned here"):
        refusal = Records([], {0: Refusal("banned here", "")}, [], [])
        patch.setattr("syscost.sampling.worker.records_of", lambda *_: refusal)
        again()
    assert snapshot(folder / "runs") == before and not list(folder.glob("*.partial"))

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Destination, "replace_with", fail)
        again()
    assert "--resume" in said[-1]
    (cell,) = (name for name in vague["runs"] if name.startswith("cells/"))
    waiting = sc.load(folder / "runs.mine.partial" / cell).plan["seed"]
    again(resume=True)
    assert sc.load(folder / "runs" / cell).plan["seed"] == waiting


@pytest.mark.parametrize(
    ("now", "is_refused"),
    [([None, "Got 7 pages."], False), (["Got 9 pages."] * 2, True), (["Got 9 pages."], True)],
)
def test_a_run_is_replaced_only_by_one_with_as_many_points(tmp_path, now, is_refused):
    for folder, reasons in (("site", [None, "Got 9 pages."]), ("new", now)):
        run = made_up_run([({"reads": n}, {"plain": 1}) for n in range(len(reasons))])
        points = (replace(p, unavailable=why) for p, why in zip(run.points, reasons, strict=True))
        save_run(replace(run, points=tuple(points)), tmp_path / folder / "sweep.parquet")
    with pytest.raises(sc.SyscostError, match="Got 9 pages") if is_refused else nullcontext():
        make._refuse_to_lose_points(tmp_path / "new", tmp_path / "site")


@pytest.mark.parametrize(
    ("options", "cause"), [((), "There is no study in"), (("--quick",), "cannot go with --quick")]
)
def test_measuring_again_is_refused_with_its_cause(tmp_path, options, cause):
    done = cli_here("study", "--again", "index", "--out", tmp_path / "none", *options)
    assert done.returncode == 2 and cause in done.stderr
    assert not (tmp_path / "none").exists()
