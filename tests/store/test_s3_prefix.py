"""Credentials that hold only under a prefix, behind a stand-in for such a policy."""

import pytest
from drivers import write_space
from helpers import TINY

import lyot_ray


@pytest.fixture
def results(s3):
    s3.only_prefix = s3.results.removeprefix("s3://bucket/") + "/"
    return f"{s3.results}?endpoint_override={s3.url}"


@pytest.mark.slow
def test_they_train_read_and_delete(results, tune, tmp_path, lyot):
    write_space(tmp_path, f"base={TINY}")
    finished = tune("--profile=laptop", "--results", results).finish()
    assert finished.code == 0, finished.err
    assert lyot_ray.list_runs(results=results).status.tolist() == ["exhausted"]
    assert lyot_ray.remove("space/default/0", results=results) > 0


def test_they_pass_the_first_check_and_others_dont(results, lyot):
    assert lyot("tune", "single", "--dry-run", "--format=json", "--results", results).code == 0
    elsewhere = results.replace("s3://bucket/", "s3://bucket/other")
    assert lyot("tune", "single", "--dry-run", "--results", elsewhere).is_refusal("credentials")
