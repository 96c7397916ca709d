import pytest

from flintml.spark.encryption import CheckpointCipher

DISKS = {"spark.io.encryption.enabled": "true"}


def test_checkpoints_are_plain_where_sparks_files_are():
    assert CheckpointCipher.of(None, {}.get, "job").encrypt(b"centers") == b"centers"


def test_sparks_own_secret_serves_a_later_application():
    settings = DISKS | {"spark.authenticate.secret": "shared"}
    data = CheckpointCipher.of(None, settings.get, "job").encrypt(b"centers")
    assert b"centers" not in data
    assert CheckpointCipher.of(None, settings.get, "job").decrypt(data) == b"centers"
    with pytest.raises(ValueError, match="not written with this secret"):
        CheckpointCipher.of("another", settings.get, "job").decrypt(data)


def test_without_any_secret_they_are_encrypted_and_the_user_is_told():
    with pytest.warns(UserWarning, match="checkpointSecret"):
        cipher = CheckpointCipher.of(None, DISKS.get, "job")
    assert b"centers" not in cipher.encrypt(b"centers")
