"""A report replaces the earlier one as a whole, and nothing of the user's is lost."""

import errno
import hashlib
import itertools
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from dspsim import InputError
from dspsim.provenance import Provenance
from dspsim.report.output_directory import check_output_directory, replace_report

RUN = Provenance("run", "resnet18")


def write_report(directory, provenance=RUN, **files):
    with replace_report(directory, provenance) as staging:
        for name, text in files.items():
            (staging / name).write_text(text)


def read_files(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def test_stale_files_are_removed_and_user_files_are_kept(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("notes").write_text("mine")
    write_report(Path(), page="1", trace="1", table="1")
    Path("table").write_text("edited")
    write_report(Path(), page="2")
    assert read_files(tmp_path) == {"notes": "mine", "table": "edited", "page": "2"}


@pytest.mark.parametrize("make", [Path.touch, Path.mkdir, lambda path: path.symlink_to("gone")])
def test_a_conflicting_file_name_is_rejected(tmp_path, make):
    write_report(tmp_path, table="1")
    make(tmp_path / "page")
    for attempt in (
        lambda: write_report(tmp_path, table="2", page="2"),
        lambda: check_output_directory(tmp_path, RUN, ["page"]),
    ):
        with pytest.raises(InputError, match=r"page: dspsim did not write.*--out"):
            attempt()
    assert (tmp_path / "table").read_text() == "1"


def test_an_edited_file_is_not_overwritten(tmp_path):
    write_report(tmp_path, table="1")
    (tmp_path / "table").write_text("2")
    with pytest.raises(InputError, match="edited"):
        write_report(tmp_path, table="3")
    assert read_files(tmp_path) == {"table": "2"}


def test_a_file_at_the_directory_path(tmp_path):
    (tmp_path / "out").write_text("mine")
    for directory in (tmp_path / "out", tmp_path / "out" / "below"):
        with pytest.raises(InputError, match="a file is in the way"):
            write_report(directory, page="1")
        with pytest.raises(InputError, match="a file is in the way"):
            check_output_directory(directory, RUN, [])


def test_checking_creates_no_files(tmp_path):
    check_output_directory(tmp_path, RUN, [])
    check_output_directory(tmp_path / "new" / "below", RUN, [])
    assert not list(tmp_path.iterdir())


def test_a_full_disk_leaves_the_earlier_report(tmp_path):
    write_report(tmp_path, page="1")
    before = set(tmp_path.iterdir())
    with pytest.raises(InputError, match="No space left"), replace_report(tmp_path, RUN) as staging:
        (staging / "page").write_text("2")
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    assert read_files(tmp_path) == {"page": "1"}
    assert set(tmp_path.iterdir()) == before


@pytest.mark.skipif(os.geteuid() == 0, reason="root may write anywhere")
def test_a_read_only_directory(tmp_path):
    write_report(tmp_path, page="1")
    tmp_path.chmod(0o555)
    with pytest.raises(InputError, match="Permission denied"):
        write_report(tmp_path, page="2")
    tmp_path.chmod(0o755)
    assert read_files(tmp_path) == {"page": "1"}


@pytest.mark.parametrize("provenance", [RUN, Provenance("sweep", "resnet18")])
@pytest.mark.parametrize("moves", range(5))
def test_ctrl_c_after_any_move_leaves_the_earlier_report(tmp_path, monkeypatch, moves, provenance):
    write_report(tmp_path, page="1", trace="1")
    replace, counter = Path.replace, itertools.count()

    def replace_and_interrupt(source, target):
        replace(source, target)
        if next(counter) == moves:
            raise KeyboardInterrupt

    monkeypatch.setattr(Path, "replace", replace_and_interrupt)
    with pytest.raises(KeyboardInterrupt):
        write_report(tmp_path, provenance, page="2", table="2")
    assert read_files(tmp_path) == {"page": "1", "trace": "1"}
    write_report(tmp_path, page="3")
    assert read_files(tmp_path) == {"page": "3"}


def test_concurrent_writers_leave_one_complete_report(tmp_path):
    def write_numbered_report(number):
        write_report(tmp_path, **dict.fromkeys(["page", "table", f"own{number}"], str(number)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_numbered_report, range(12)))
    actual = read_files(tmp_path)
    assert actual == dict.fromkeys(["page", "table", f"own{actual['page']}"], actual["page"])


def test_a_report_of_another_or_unknown_source_moves_to_a_subdirectory(tmp_path):
    (tmp_path / "page").write_text("0")
    (tmp_path / ".dspsim-files").write_text(f"{hashlib.sha256(b'0').hexdigest()}  page\n")
    write_report(tmp_path, page="1", golden="1")
    write_report(tmp_path, Provenance("run", "vgg16"), page="2")
    assert read_files(tmp_path / "previous") == {"page": "0"}
    assert read_files(tmp_path / "previous_2") == {"page": "1", "golden": "1"}
    assert (tmp_path / "page").read_text() == "2"
