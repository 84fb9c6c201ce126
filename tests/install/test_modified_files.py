"""The comparison of a node's files with their copies, which drift checks and updates rely on."""

from tests.install.script import run_script


def list_modified_files(tmp_path, definitions=""):
    result = run_script(tmp_path, "list_modified_files copies", definitions)
    assert result.returncode == 0, result.stderr
    return result.stdout.decode().splitlines()


def write_file_and_copy(tmp_path, name):
    file = tmp_path / "host" / name
    for path in (file, tmp_path / f"copies{file}"):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(name)
    return file


def test_edited_deleted_and_swapped_files_are_listed(tmp_path):
    names = ("deleted", "directory", "edited file", "first", "second", "unchanged file")
    deleted, directory, edited, first, second, _ = files = [
        write_file_and_copy(tmp_path, name) for name in names
    ]
    assert list_modified_files(tmp_path) == []
    deleted.unlink()
    directory.unlink()
    directory.mkdir()
    edited.write_text("")
    first.write_text(second.name)
    second.write_text(first.name)
    assert list_modified_files(tmp_path) == list(map(str, files[:-1]))


def test_an_empty_directory_lists_nothing(tmp_path):
    (tmp_path / "copies").mkdir()
    assert list_modified_files(tmp_path) == []


def test_a_file_that_cannot_be_hashed_is_listed(tmp_path):
    file = write_file_and_copy(tmp_path, "unchanged")
    assert list_modified_files(tmp_path, "env() { return 1; }") == [str(file)]
