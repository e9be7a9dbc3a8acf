"""The docs' examples run, and their reference tables are whole."""

import re
import shlex
from pathlib import Path

import pytest
import typer
from helpers import ROOT, SHIPPED_SWEEPS, TINY, code_blocks

import lyot_ray
from lyot_ray.cli.app import EXAMPLES, app
from lyot_ray.config.resolve import resolve
from lyot_ray.store.identity import flat_settings
from lyot_ray.store.schema import SCHEMAS
from lyot_ray.sweep.planning.space import load_space

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
*EXTENSIONS, API_EXAMPLE = code_blocks("docs/extending.md", "python")
for page in ("tasks", "curricula", "graphs"):
    EXTENSIONS.append(code_blocks(f"docs/{page}.md", "python")[-1])
FRAMES, *PANDAS_QUERIES = code_blocks("docs/store.md", "python")
SPACES = code_blocks("docs/sweeps.md", "python") + code_blocks("docs/early-stopping.md", "python")
SPACES += code_blocks("README.md", "python")


@pytest.fixture
def published():
    Path("results").mkdir()
    for name in SHIPPED_SWEEPS:
        Path("results", name).symlink_to(ROOT / "results" / name)


@pytest.mark.parametrize("code", EXTENSIONS, ids=lambda code: re.search(r"class (\w+)", code)[1])
def test_an_extension_trains(code, tmp_path):
    (file := tmp_path / "space.py").write_text(code)
    name, arm = next(iter((space := load_space(file)).arms.items()))
    row = lyot_ray.train({**TINY, "max_epochs": 7, **space.base, **arm})
    assert row.status == "exhausted"
    assert f'"name": "{name}"' in row.config


def test_the_api_example(capsys):
    exec(API_EXAMPLE.replace("settings = {", 'settings = {"max_epochs": 1, '), {})
    assert capsys.readouterr().out.startswith("exhausted")


@pytest.mark.parametrize("index", range(len(SPACES)))
def test_an_example_space_passes_a_dry_run(index, lyot):
    Path("space.py").write_text(SPACES[index])
    assert lyot("tune", "space.py", "--dry-run").code == 0


@pytest.mark.parametrize("index", range(5))
def test_a_query_agrees_in_sql_and_pandas(index, lyot, published):
    *steps, last = (FRAMES + PANDAS_QUERIES[index]).splitlines()
    exec("\n".join(steps), names := {})
    sql = code_blocks("docs/store.md", "sql")[index]
    rows = lyot("query", sql, "--sweep", "sequences-4", "--format", "json").json()
    assert rows
    assert dict(row.values() for row in rows) == pytest.approx(eval(last, names).to_dict())


def test_the_commands_on_the_published_studies_run(lyot, published):
    blocks = (block for page in PAGES for block in code_blocks(page, "sh"))
    lines = [line for block in blocks for line in block.replace("\\\n", "").splitlines()]
    reads_a_study = re.compile(
        r"\S*lyot (compare|query|ls|show).*(star2x5-s|sequences-4|word-prob)"
    )
    commands = set(filter(reads_a_study.match, lines))
    assert len(commands) > 5
    for command in commands:
        assert lyot(*shlex.split(command, comments=True)[1:]).code == 0, command


@pytest.mark.parametrize("example", EXAMPLES.values())
def test_a_commands_help_has_an_example_that_parses(lyot, example):
    name, *arguments = shlex.split(example)
    text = lyot(name, "--help").out
    assert f"lyot {name} " in text.partition("Example:")[2]
    assert "bool" not in text.lower()
    typer.main.get_command(app).commands[name].make_context(name, arguments)


def test_every_public_function_is_documented():
    page = (ROOT / "docs/notebook.md").read_text()
    assert all(f"`{name}(" in page for name in lyot_ray.__all__ if name.islower())


def test_every_setting_and_column_is_documented():
    def named_on(page):
        return set(re.findall(r"`([\w.]+)`", (ROOT / page).read_text()))

    settings = flat_settings(resolve("laptop").settings())
    elsewhere = ("profile", "seed", "init", "task.", "staging.", "warmup.optimizer.")
    assert {key for key in settings if not key.startswith(elsewhere)} <= named_on("docs/config.md")
    columns = {name for schema in SCHEMAS.values() for name in schema.names}
    assert columns <= named_on("docs/store.md")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
