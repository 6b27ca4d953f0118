import pytest

from eirm_core.errors import InputError
from eirm_jobs.running.drafts import MANIFEST, deliver_files, deliver_run, draft_for, publish_new


def publish(how, folder, files, *arguments):
    with draft_for(folder) as draft:
        for name, text in files.items():
            (draft / name).write_text(text)
        return how(draft, folder, *arguments)


def content(folder):
    return {file.name: file.read_text() for file in folder.iterdir() if file.name != MANIFEST}


def test_a_failure_leaves_no_trace(tmp_path):
    with pytest.raises(KeyError), draft_for(tmp_path / "new" / "out") as draft:
        (draft / "half.csv").write_text("half")
        raise KeyError
    assert not list(tmp_path.iterdir())


def test_each_run_gets_the_next_number(tmp_path):
    first = publish(deliver_run, tmp_path / "runs", {"a": "1"})
    (tmp_path / "runs" / "run-9").mkdir()
    (tmp_path / "runs" / "run-final").mkdir()
    assert publish(deliver_run, tmp_path / "runs", {"a": "2"}).name == "run-10"
    assert (first.name, content(first)) == ("run-1", {"a": "1"})


def test_new_results_replace_all_the_old_ones_and_nothing_else(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    publish(deliver_files, tmp_path, {"items.csv": "old", "schools.csv": "old"})
    publish(deliver_files, tmp_path, {"items.csv": "new"})
    assert content(tmp_path) == {"notes.txt": "mine", "items.csv": "new"}


def test_a_manifest_from_elsewhere_removes_nothing_outside_its_folder(tmp_path):
    publish(deliver_files, tmp_path / "out", {"a": "1"})
    (tmp_path / "out" / MANIFEST).write_text('["a", "../mine"]')
    (tmp_path / "mine").touch()
    publish(deliver_files, tmp_path / "out", {"a": "2"})
    assert (tmp_path / "mine").exists()


def test_a_file_that_we_did_not_write_is_not_overwritten(tmp_path):
    (tmp_path / "items.csv").write_text("mine")
    with pytest.raises(InputError, match=r"would overwrite .*items\.csv"):
        publish(deliver_files, tmp_path, {"fit.json": "new", "items.csv": "new"})
    assert content(tmp_path) == {"items.csv": "mine"}


def test_an_earlier_result_that_now_is_an_input_is_not_overwritten(tmp_path):
    publish(deliver_files, tmp_path, {"items.csv": "anchors"})
    with pytest.raises(InputError, match="would overwrite"):
        publish(deliver_files, tmp_path, {"items.csv": "new"}, [str(tmp_path / "items.csv")])
    assert content(tmp_path) == {"items.csv": "anchors"}


def test_files_for_editing_are_replaced_only_by_their_equals(tmp_path):
    publish(publish_new, tmp_path, {"cycle.yaml": "draft"})
    publish(publish_new, tmp_path, {"cycle.yaml": "draft"})
    (tmp_path / "cycle.yaml").write_text("edited")
    with pytest.raises(InputError, match="would overwrite"):
        publish(publish_new, tmp_path, {"cycle.yaml": "draft"})
    assert content(tmp_path) == {"cycle.yaml": "edited"}


def test_a_file_in_place_of_the_folder_is_refused(tmp_path):
    (tmp_path / "out").write_text("mine")
    with pytest.raises(InputError, match="cannot be written in"):
        publish(deliver_files, tmp_path / "out", {"a": "1"})
