"""What code scanning needs: paths from the repository's root, and a description of each rule."""

import pytest
from check_samples import PTX, write

from hazardbook.check import paths
from hazardbook.check.judging import RULES


@pytest.mark.parametrize("folder", ["repo", "repo/src", "repo/build", "."])
@pytest.mark.parametrize("is_absolute", [False, True])
def test_paths_start_at_the_root_from_any_folder(cli, tmp_path, monkeypatch, folder, is_absolute):
    files = {"src/a.ptx": PTX, "src/bad.ptx": "oops", ".git/HEAD": "", "build/empty": ""}
    write(tmp_path / "repo", files)
    monkeypatch.chdir(tmp_path / folder)
    src = {"repo": "src", "repo/src": ".", "repo/build": "../src", ".": "repo/src"}[folder]
    named = [f"{tmp_path / 'repo/src' if is_absolute else src}/{n}.ptx" for n in ("a", "bad")]
    (found,) = cli(*named, "--format=sarif").json["runs"][0]["results"]
    assert found["locations"][0]["physicalLocation"]["artifactLocation"] == {"uri": "src/a.ptx"}
    said = cli(*named, "--format=github").out
    assert "::error file=src/a.ptx,line=10," in said and "::error file=src/bad.ptx::" in said


def test_a_repository_inside_another_has_its_own_root_unless_it_is_a_part(tmp_path):
    inner = "libs/my sub", "build/_deps/fetched", "projects/own"
    write(tmp_path, {f"{folder}/{name}": "" for folder in inner for name in (".git", "a.cu")})
    write(tmp_path, {".git/HEAD": "", ".gitmodules": '[submodule "s"]\r\n\tpath = libs/my sub\r\n'})
    shown = [paths.in_repository(str(tmp_path / folder / "a.cu")) for folder in inner]
    assert shown == ["libs/my sub/a.cu", "build/_deps/fetched/a.cu", "a.cu"]
    assert paths.in_repository(member := str(tmp_path / "a.whl/lib.so")) == member


def test_each_rule_has_a_full_description(cli):
    rules = cli("a.ptx", "--format=sarif", a_ptx=PTX).json["runs"][0]["tool"]["driver"]["rules"]
    described = {rule["id"]: rule["fullDescription"]["text"] for rule in rules}
    assert len(set(described.values())) == len(RULES)
    for id, said in described.items():
        assert said != RULES[id].summary and said.endswith(".") and len(said) <= 1024
        assert "\n" not in said and not said.startswith("The rule")
