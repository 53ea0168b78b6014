"""A corrupt compilation cache is compiled again."""

import runpy

import numba
import pytest

SOURCE = """from dspsim.kernels.jit import compile_kernel

@compile_kernel
def increment(value):
    return value + 1
"""


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
@pytest.mark.parametrize("kept_bytes", [0, 40])
def test_a_truncated_cache_file_is_rebuilt(tmp_path, monkeypatch, pattern, kept_bytes):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    (tmp_path / "module.py").write_text(SOURCE)

    def count_cache_hits():
        increment = runpy.run_path(str(tmp_path / "module.py"), run_name="dspsim")["increment"]
        assert increment(1) == 2
        return increment.stats.cache_hits.total()

    assert count_cache_hits() == 0
    (path,) = tmp_path.rglob(pattern)
    path.write_bytes(path.read_bytes()[:kept_bytes])
    assert [count_cache_hits(), count_cache_hits()] == [0, 1]
