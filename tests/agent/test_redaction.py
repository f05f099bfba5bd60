import pytest

from sparkctl.agent import balancer
from sparkctl.agent.errors import AgentError
from sparkctl.agent.redaction import is_secret, redact, secrets_in, secrets_of

SECRET_NAMES = [
    *("HF_TOKEN", "VLLM_API_KEY", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "OPENAI_KEY"),
    *("AZURE_STORAGE_ACCOUNT_KEY", "HF_TOKEN_READ", "SECRET_KEY_BASE", "MYSQL_PWD", "GITHUB_PAT"),
    *("PGPASSWORD", "DB_PW", "OPENAI_KEY_2", "APIKEY", "MAX_HF_TOKEN", "ansible_become_pass"),
    *("api-key", "--hf-token", "accessToken", "X-Api-Key", "OPENAI_KEYS"),
    "OTEL_EXPORTER_OTLP_TRACES_HEADERS",
]


@pytest.mark.parametrize("name", SECRET_NAMES)
def test_a_secret_name_is_one_in_every_place(name):
    assert is_secret(name, "hunter2")
    assert is_secret(name, "")
    for form in ("{}=hunter2", "{}: hunter2", "{{'{}': 'hunter2'}}", '+ export {}="hunter2 x"'):
        assert "hunter2" not in redact(form.format(name))


@pytest.mark.parametrize(
    "setting",
    [
        "HF_HUB_DISABLE_IMPLICIT_TOKEN=1",
        "TOKENIZERS_PARALLELISM=false",
        "VLLM_TOKEN_BUDGET=4096",
        "max-num-batched-tokens=8192",
        "draft_token=3",
        "tokens_per_key=4.5",
        "tokenizer=org/model",
        "speculative_token_tree=[(0,), (1,)]",
        "image=vllm:latest@sha256:123456",
        "eos_token=</s>",
        "prompt_token_ids=[1, 2]",
        "HF_TOKEN_PATH=/run/token",
        "ssl-keyfile=key.pem",
        "ansible_ssh_private_key_file=~/.ssh/id",
        "ansible_host_key_checking=accept-new",
        "extra_keys=('a',)",
        "mounts=/etc/passwd:/etc/passwd:ro",
        "mounts=/home/me/secrets:/run/secrets",
        "PWD=/home/me",
        "HTTPS_PROXY=http://proxy:3128",
        "ORIGIN=ssh://git@example.org/a",
    ],
)
def test_a_setting_is_no_secret(setting):
    assert not is_secret(*setting.split("="))
    assert redact(setting) == setting


@pytest.mark.parametrize(
    "line",
    [
        "http://me:hunter2@proxy:3128",
        "me:hunter2@proxy:3128",
        "Authorization=Basic hunter2",
        "Authorization=Bearer%20hunter2",
        "https://hunter2hunter2hunter2@example.org/a.git",
        "https://example.org/join?host=a&token=hunter2",
        "vllm serve m --api-key first hunter2 --port 1",
        "['--api-key', 'hunter2']",
        "{'api_key': ['first', 'hunter2']}",
        'OPTIONS="--hf-token hunter2"',
        "curl -fsS -u me:hunter2 http://balancer",
        "curl -H 'Authorization: Bearer hunter2'",
        "Authorization: Basic hunter2",
        "sshpass -p hunter2 ssh balancer leave",
        "NOTIFY=https://hooks.slack.com/services/T0/B0/hunter2",
        "using hf_hunter2" + "a" * 30,
    ],
)
def test_a_secret_inside_a_value_is_found(line):
    assert is_secret("ANYTHING", line)
    assert "hunter2" not in redact(line)
    assert redact(redact(line)) == redact(line)


def test_only_the_password_of_a_url_is_hidden():
    assert secrets_of("HTTPS_PROXY", "http://me:p@ss@proxy:3128") == ["p@ss"]
    assert redact("via http://me:p@ss@proxy:3128") == "via http://me:<redacted>@proxy:3128"


def test_a_reference_to_a_secret_is_none():
    assert secrets_in('HF_TOKEN=$(cat token) vllm serve m --api-key "$KEY"') == []


@pytest.mark.parametrize("known", ["1", "19", "3.19", "true", "spark", "131072", "red", ""])
def test_no_figure_or_word_is_damaged(known):
    text = "sparkctl: loss 3.19, 1 of 19 true, time to first token: 0.131072 s, <redacted>"
    assert redact(text, [known]) == text


def test_known_secrets_are_hidden_without_a_label():
    known = ["abc", "abcdefghij", "first-line\nsecond-line"]
    hidden = redact("abc, xabcdefghijx, second-line", known)
    assert hidden == "<redacted>, x<redacted>x, <redacted>"
    assert is_secret("VLLM_API_KEY", "1234")
    assert redact("password=1234", ["1234"]) == "password=<redacted>"


@pytest.mark.parametrize(
    "hook", ["LB_TOKEN=sesame; echo denied $LB_TOKEN; false", "cat /proc/$$/cmdline; false sesame"]
)
def test_a_failing_hook_gives_away_neither_its_line_nor_its_credentials(tmp_path, hook):
    with pytest.raises(AgentError, match="before_stop: hook 2 exited 1") as caught:
        balancer.leave(tmp_path, balancer.Hooks(("true", hook), (), {}, 1), "release")
    assert "sesame" not in str(caught.value)
