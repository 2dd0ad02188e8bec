"""Hides credentials in settings before they leave the run folder."""

import re
from typing import Any

HIDDEN = "***"

_WORDS = (
    r"passw(or)?d|passphrase|pwd|secrets?|token|credentials?|auth|authorization|cookies?|signature|sig|dsn"
    r"|(api|access|account|private|secret|licen[sc]e|client|app|auth|ssh|sas|subscription)_?key(_id)?"
)
_SECRET_NAME = re.compile(rf"(^|_)({_WORDS})(_|$)|(password|secret|token|apikey)$|(^|_)key$")
# Vocabulary and lookup settings that only sound like credentials.
_HARMLESS_NAME = re.compile(
    r"(^|_)((pad|eos|bos|sos|unk|mask|cls|sep|start|end|stop|blank|special)_token"
    r"|token_(type|pattern|mixer)|(label|target|input|image|text|data|batch|sort|metric|feature)_key)(_|$)"
)
_USER_INFO = re.compile(r"(?<=://)[^\s]*@(?=[^\s@]*)")
_PAIR = re.compile(r"([\w-]+)=([^&;\s]+)")
_BEARER = re.compile(r"\b(Bearer|Basic) \S+")


def _is_secret(name: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", name).lower()
    return bool(_SECRET_NAME.search(words)) and not _HARMLESS_NAME.search(words)


def without_user_info(uri: str) -> str:
    """The address without its `user:password@`."""
    return _USER_INFO.sub("", uri)


def redact(value: Any, secret: bool = False) -> Any:
    """A copy with text hidden under any key named like a credential, and within URLs and connection strings."""
    if isinstance(value, dict):
        return {key: _redact_item(str(key), each, secret) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(redact(each, secret) for each in value)
    if not isinstance(value, str):
        return value
    if secret:
        return HIDDEN
    text = _BEARER.sub(rf"\1 {HIDDEN}", _USER_INFO.sub(f"{HIDDEN}@", value))
    return _PAIR.sub(lambda pair: f"{pair[1]}={HIDDEN}" if _is_secret(pair[1]) else pair[0], text)


def _redact_item(key: str, value: Any, secret: bool) -> Any:
    # YAML reads an all-digit password as a number, but `token_dim: 64` must stay readable.
    if type(value) is int and re.search(r"(passw(or)?d|pwd|secret|api_?key)$", key.lower()):
        return HIDDEN
    return redact(value, secret or _is_secret(key))
