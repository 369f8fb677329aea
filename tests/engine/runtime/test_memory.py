import pytest

import ambiset


def test_an_allocation_beyond_memory_is_refused_with_the_estimate():
    with pytest.raises(ambiset.SolveError, match=r"the work needs about 1,000,000\.0 GB.*use less"):
        ambiset.require_memory(1e15, "the work", "use less")


@pytest.mark.parametrize(
    ("membership", "directory", "limit_file", "usage_key"),
    [
        ("4:memory:/jobs/a\n0::/", "memory/jobs/a", "memory.limit_in_bytes", "total_rss"),
        ("4:memory:/docker/hidden", "memory", "memory.limit_in_bytes", "total_rss"),
        ("0::/", "", "memory.max", "anon"),
        ("0::/jobs/a", "jobs", "memory.max", "anon"),
    ],
    ids=["v1", "v1 container", "v2 container", "v2 ancestor"],
)
def test_a_cgroup_limit_is_respected(
    tmp_path, monkeypatch, membership, directory, limit_file, usage_key
):
    (tmp_path / directory).mkdir(parents=True, exist_ok=True)
    (tmp_path / directory / limit_file).write_text("400000000\n")
    (tmp_path / directory / "memory.stat").write_text(f"cache 7\n{usage_key} 100000000\n")
    (tmp_path / "cgroup").write_text(membership)
    monkeypatch.setattr("ambiset.runtime.memory._CGROUP_ROOT", tmp_path)
    monkeypatch.setattr("ambiset.runtime.memory._CGROUP_MEMBERSHIP", tmp_path / "cgroup")
    ambiset.require_memory(2.5e8, "the work", "use less")
    with pytest.raises(ambiset.SolveError, match=r"and 0\.3 GB are free"):
        ambiset.require_memory(3.5e8, "the work", "use less")
