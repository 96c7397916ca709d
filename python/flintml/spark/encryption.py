"""What Spark's own settings say must be encrypted, and the cipher of checkpoint files."""

import hashlib
import secrets
from collections.abc import Callable
from dataclasses import dataclass, field

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from flintml.errors import warn

Setting = Callable[[str], str | None]

_TRAFFIC = (
    "spark.network.crypto.enabled",
    "spark.authenticate.enableSaslEncryption",
    "spark.ssl.rpc.enabled",
)
_DISKS = "spark.io.encryption.enabled"
_NONCE_BYTES = 12
_OWN_SECRET = secrets.token_hex(32)


def encrypts_traffic(setting: Setting) -> bool:
    """Whether Spark encrypts what its hosts send each other."""
    return any(is_on(setting, key) for key in _TRAFFIC)


def encrypts_disks(setting: Setting) -> bool:
    """Whether Spark encrypts its own spills and shuffle files."""
    return is_on(setting, _DISKS)


@dataclass(frozen=True)
class CheckpointCipher:
    """Encrypts one job's checkpoint files with AES-GCM, if it has a key."""

    key: bytes | None = field(default=None, repr=False)

    @classmethod
    def of(cls, secret: str | None, setting: Setting, job: str) -> "CheckpointCipher":
        """The cipher for the user's ``checkpointSecret``, or the one that Spark's settings need."""
        if secret is None and not encrypts_disks(setting):
            return cls()
        if not (secret := secret or setting("spark.authenticate.secret")):
            warn(
                f"Checkpoints are encrypted, as {_DISKS} is set, with a key that ends with this "
                "application. For a later one to resume, set spark.flintml.checkpointSecret."
            )
        password = (secret or _OWN_SECRET).encode()
        return cls(hashlib.scrypt(password, salt=job.encode(), n=1 << 14, r=8, p=1, dklen=32))

    def encrypt(self, data: bytes) -> bytes:
        if self.key is None:
            return data
        nonce = secrets.token_bytes(_NONCE_BYTES)
        return nonce + AESGCM(self.key).encrypt(nonce, data, None)

    def decrypt(self, data: bytes) -> bytes:
        if self.key is None:
            return data
        try:
            return AESGCM(self.key).decrypt(data[:_NONCE_BYTES], data[_NONCE_BYTES:], None)
        except InvalidTag:
            raise ValueError("It is damaged, or was not written with this secret.") from None


def is_on(setting: Setting, key: str) -> bool:
    """Whether one of Spark's switches is on."""
    return (setting(key) or "").strip().lower() == "true"
