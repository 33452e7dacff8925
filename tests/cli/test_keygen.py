import json
import stat

import pytest
from typer.testing import CliRunner

from a2a_grpc import verify_card
from a2a_grpc.auth.jose import read_keys
from a2a_grpc.cards.signing import sign_card
from a2a_grpc.cli import app


def keygen(*arguments):
    return CliRunner().invoke(app, ["keygen", *map(str, arguments)])


@pytest.mark.parametrize("algorithm", ["ES256", "RS256", "PS256", "EdDSA"])
async def test_the_private_key_is_for_its_owner_and_the_public_one_is_printed(tmp_path, algorithm):
    public = json.loads(keygen(path := tmp_path / "key.json", "--alg", algorithm).stdout)
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert public["keys"][0]["alg"] == algorithm and "d" not in public["keys"][0]
    assert await verify_card(sign_card({"name": "A"}, read_keys(path)), public, algorithms=[algorithm])


def test_nothing_is_written_over_or_through_a_link(tmp_path):
    (taken := tmp_path / "taken").write_text("precious")
    (link := tmp_path / "link").symlink_to(tmp_path / "target")
    for path in (taken, link, tmp_path):
        assert "exists" in str(keygen(path).exception)
    assert "No such file" in str(keygen(tmp_path / "absent" / "key").exception)
    assert "must be one of" in str(keygen(tmp_path / "new", "--alg", "HS256").exception)
    assert taken.read_text() == "precious" and sorted(tmp_path.iterdir()) == [link, taken]
