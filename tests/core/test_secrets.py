import pytest

from lightning_ga.core.secrets import redact, without_user_info


@pytest.mark.parametrize(
    "settings",
    [
        {"password": "hunter2"},
        {"password": 42424242},
        {"hf_token": "hunter2"},
        {"apiKey": "hunter2"},
        {"AWS_SECRET_ACCESS_KEY": "hunter2"},
        {"storage_options": {"key": "hunter2"}},
        {"auth": ["me", "hunter2"]},
        {"headers": {"X-Api-Key": "hunter2", "Other": "Bearer hunter2"}},
        {"uri": "postgresql://me:hunter2@localhost/db"},
        {"uri": "http://me:a@b/hunter2@localhost/db"},
        {"urls": ["http://localhost/file?x=1&X-Amz-Signature=hunter2"]},
        {"connection": "Server=localhost;Pwd=hunter2;"},
    ],
)
def test_credentials_are_hidden(settings):
    assert "hunter2" not in str(redact(settings))
    assert "4242" not in str(redact(settings))


def test_ordinary_settings_stay_readable():
    settings = {
        "tokenizer": "bert-base-cased",
        "num_tokens": 100,
        "token_dim": 64,
        "pad_token": "<pad>",
        "label_key": "y",
        "author": "me",
        "uri": "http://localhost:5000/a?b=1",
    }
    assert redact(settings) == settings
    assert without_user_info("http://me:hunter2@localhost:5000") == "http://localhost:5000"
