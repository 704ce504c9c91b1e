import os
from pathlib import Path

import pytest

from freewheel.errors import FreewheelError
from freewheel.settings import load_settings

pytestmark = pytest.mark.usefixtures("clean_environment")


def test_env_file_saved_by_notepad_is_read(new_key):
    keys = [new_key(), new_key()]
    lines = ["FREEWHEEL_TASK_QUEUE=shop", f"FREEWHEEL_ENCRYPTION_KEYS={keys[0]}, {keys[1]},", "AWS_REGION=x"]
    Path(".env").write_bytes("\r\n".join(lines).encode("utf-8-sig"))
    settings = load_settings()
    assert (settings.task_queue, settings.encryption_keys) == ("shop", keys)
    assert os.environ["AWS_REGION"] == "x"
    assert keys[0] not in repr(settings)


def test_environment_wins_unless_its_value_is_empty():
    Path(".env").write_text("FREEWHEEL_TASK_QUEUE=file\nFREEWHEEL_STORE=file\nTEMPORAL_ADDRESS=\n")
    os.environ.update(FREEWHEEL_TASK_QUEUE="shell", FREEWHEEL_STORE="", FREEWHEEL_HEALTH_PORT="")
    settings = load_settings()
    assert (settings.task_queue, settings.store, settings.health_port) == ("shell", "file", None)
    assert "TEMPORAL_ADDRESS" not in os.environ


def test_utf16_env_file_is_named_as_the_cause():
    Path(".env").write_text("FREEWHEEL_STORE=x", encoding="utf-16")
    with pytest.raises(FreewheelError, match="Save it as UTF-8"):
        load_settings()


@pytest.mark.parametrize(
    "name", ["ENCRYPTION_KEYS", "REDIS_URL", "LOG_LEVEL", "LOG_FORMAT", "HEALTH_PORT", "TEMPORAL_UI_URL"]
)
def test_bad_value_is_refused_by_name_and_not_repeated(name):
    os.environ[f"FREEWHEEL_{name}"] = "hunter2"
    with pytest.raises(FreewheelError, match=f"FREEWHEEL_{name}") as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("line", ["API_KEY: hunter2", 'API_KEY="hunter2', "set API_KEY=hunter2"])
def test_a_line_that_would_be_skipped_is_refused_by_number(line):
    Path(".env").write_text(f"# Keys\nA=1\n\n{line}\n")
    with pytest.raises(FreewheelError, match=r"Line 4 of \.env") as caught:
        load_settings()
    assert "hunter2" not in str(caught.value)


def test_a_misspelt_setting_is_refused_and_a_strangers_variable_is_not(new_key):
    Path(".env").mkdir()
    os.environ.update(FREEWHEEL_PORT="tcp://x", FREEWHEEL_REDIS_PORT="1", FREEWHEEL_TEMPORAL_UI_PORT="1")
    assert load_settings().encryption_keys == []
    os.environ["FREEWHEEL_ENCRYPTION_KEY"] = new_key()
    with pytest.raises(FreewheelError, match="Did you mean FREEWHEEL_ENCRYPTION_KEYS"):
        load_settings()
