import pytest

from tests.support import needs

OUTCOMES = (pytest.skip.Exception, pytest.fail.Exception)


@pytest.mark.parametrize(
    ("has_folder", "ci", "outcome"),
    [
        (False, "true", pytest.skip.Exception),
        (False, "", pytest.skip.Exception),
        (True, "true", pytest.fail.Exception),
        (True, "", pytest.skip.Exception),
    ],
)
def test_a_shared_file_is_required_only_in_ci_and_beside_the_folder(
    has_folder, ci, outcome, tmp_path, monkeypatch
):
    monkeypatch.setattr(needs, "SHARED", tmp_path if has_folder else tmp_path / "absent")
    monkeypatch.setenv("CI", ci)
    with pytest.raises(OUTCOMES, match=r"\.\./shared") as caught:
        needs.reference("laplace")
    assert caught.type is outcome
