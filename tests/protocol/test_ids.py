"""Digests are stored, so a release must make the same ones as the last."""

from a2a_grpc.protocol.ids import digest


def test_digests_do_not_change():
    assert digest(b"") == digest("") == "cae66941d9efbd404e4d88758ea67670"  # BLAKE2b-128 of nothing
    assert digest("é\ud800") == digest(b"\xc3\xa9\xed\xa0\x80") != digest("é")
