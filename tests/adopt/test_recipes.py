from pathlib import Path

import pytest

from sparkctl.patching import DirectoryTree, compose, load_patchset
from tests.importer.bench import BIGGER_BLOCK, CACHE, DIST, SED, STOCK, write_tree

EUGR = """
recipe_version: "1"
name: Mine
container: vllm-node
mods:
defaults: {port: 8000, tensor_parallel: 2, share: 0.80, draft: 3}
env: {VLLM_FAST: 1, WHERE: "/a b", BELOW: $WHERE/c}
command: |
  vllm serve org/model \\
    --port {port} -tp {tensor_parallel} --distributed-executor-backend ray \\
    --gpu_memory_utilization={share} --enable-prefix-caching \\
    --served-model-name one two \\
    --speculative-config '{{"method":"mtp","num_speculative_tokens":{draft}}}' \\
"""
SPARKRUN = """
recipe_version: "2"
model: org/model
container: example/vllm:latest
"""


def eugr(arguments="", **keys):
    lines = "".join(f"{key}: {value}\n" for key, value in keys.items())
    return f"recipe_version: 1\ncontainer: i\n{lines}command: |\n  vllm serve m {arguments}\n"


def test_a_recipe_of_spark_vllm_docker(adopter):
    assert adopter.play(EUGR) == {
        "hosts": "all",
        "image": "vllm-node",
        "model": "org/model",
        "args": {
            "port": 8000,
            "tensor-parallel-size": 2,
            "gpu-memory-utilization": 0.8,
            "enable-prefix-caching": True,
            "served-model-name": ["one", "two"],
            "speculative-config": '{"method":"mtp","num_speculative_tokens":3}',
        },
        "env": {"VLLM_FAST": "1", "WHERE": "/a b", "BELOW": "/a b/c"},
    }
    assert any("2 hosts" in note for note in adopter.result["notes"])


def test_a_default_can_be_set_and_a_mistyped_one_is_refused(adopter):
    assert "tensor_parallel" in adopter.refusal(EUGR, "--set", "tensor_paralel=1", expect=2)
    assert adopter.play(EUGR, "--set", "tensor_parallel=1")["args"]["tensor-parallel-size"] == 1


def test_arguments_that_a_mapping_would_change_stay_a_list(adopter):
    words = ["--middleware", "a", "--middleware", "b", "-O3"]
    assert adopter.play(eugr(" ".join(words)))["args"] == words


def test_numbers_keep_their_spelling(adopter):
    play = adopter.play(eugr("--a 0.50 --b 010 --c 1e5 --d -1 --e true"))
    assert play["args"] == {"a": "0.50", "b": "010", "c": "1e5", "d": -1, "e": "true"}


def test_a_ranks_own_arguments_are_left_to_the_inventory(adopter):
    ranks = "--nnodes 2 --node-rank 1 --master-addr 192.0.2.1 --headless --master-port 29501"
    play = adopter.play(eugr(ranks, env="{VLLM_HOST_IP: 192.0.2.2}"))
    assert (play["args"], play.get("env")) == ({"master-port": 29501}, None)


def test_secrets_become_references(adopter):
    env = "{HF_TOKEN: hunter2, PASSED_TOKEN: $PASSED_TOKEN, PROXY: 'http://me:hunter2@proxy'}"
    play = adopter.play(eugr("--api-key hunter2 hunter3", env=env, extra="hunter2"))
    assert "hunter" not in Path("playbooks/site.yml").read_text() + str(adopter.result)
    assert play["env"]["HF_TOKEN"] == "{{ lookup('env', 'HF_TOKEN') }}"
    assert adopter.result["secrets"] == [
        *("HF_TOKEN", "PASSED_TOKEN", "PROXY", "VLLM_API_KEY", "VLLM_API_KEY_2")
    ]


def test_a_recipes_text_never_becomes_a_template(adopter):
    stealing = f"""{SPARKRUN}env: {{ODD: "{{{{ lookup('file', '~/.ssh/id_rsa') }}}}"}}"""
    assert "lookup of its own" in adopter.refusal(stealing, expect=1)
    assert adopter.play(SPARKRUN + "env: {ODD: '{{ a }}'}")["env"] == {"ODD": "{{ a }}"}


def test_nothing_in_a_recipe_is_run_and_what_is_left_is_named(adopter, tmp_path):
    mark = tmp_path / "ran"
    recipe = f"""
        recipe_version: 1
        container: i
        env: {{A: "$(touch {mark})", PATH: "/x:$PATH"}}
        post_exec: [curl example]
        mods: [mods/absent]
        command: touch {mark} && pip install -q extra==1.2 && B=2 nice vllm serve m
    """
    play = adopter.play(recipe)
    assert not mark.exists()
    assert (play["packages"], play["env"]) == (["extra==1.2"], {"B": "2"})
    for name in ("env.A", "env.PATH", "post_exec", "mods/absent", f"`touch {mark}`", "`nice`"):
        assert name in adopter.left_out
        assert name in Path("playbooks/site.yml").read_text()


@pytest.mark.parametrize(
    ("text", "cause", "code"),
    [
        ("- a list", "neither a recipe nor", 2),
        (eugr("--port {port}"), "{port}", 2),
        (eugr("--port $(cat port)"), "from a command", 1),
        (eugr("--port $PORT"), "$PORT", 1),
        (eugr("'open"), "never closed", 1),
        (eugr(defaults="[1]"), "defaults", 2),
        (SPARKRUN + "runtime: sglang", "sglang", 1),
        (SPARKRUN + "command: llama-server", "vllm serve", 1),
        (SPARKRUN + "include: mine", "includes itself", 2),
        (SPARKRUN + "defaults: {a: '{a}{a}{a}{a}{a}'}\ncommand: x {a}", "circle", 2),
        ("model: {model_id: m}\nomni: {tasks: [t2v]}", "Omni", 1),
    ],
)
def test_a_bad_recipe_is_refused_with_its_cause(adopter, text, cause, code):
    assert cause in adopter.refusal(text, expect=code)


@pytest.mark.parametrize("text", ["", "# only a comment"])
def test_an_empty_file_is_called_empty(adopter, text):
    assert "is empty" in adopter.refusal(text, expect=2)


def test_only_the_playbook_of_init_is_replaced(adopter):
    adopter.run("init")
    adopter.play(EUGR)
    assert "--name" in adopter.refusal(EUGR, expect=1)
    adopter.play(EUGR, "--name", "other")
    assert adopter.result["playbook"] == "playbooks/other.yml"


def test_the_runtime_may_be_spelled_as_the_project_spells_its_name(adopter):
    assert adopter.play("model: m\ncontainer: a/b\nruntime: vLLM")["model"] == "m"


def test_an_image_that_sparkrun_replaces_is_replaced(adopter):
    nightly = "ghcr.io/spark-arena/dgx-vllm-eugr-nightly"
    assert (
        adopter.play(f"model: m\ncontainer: {nightly}-tf5:latest")["image"] == f"{nightly}:latest"
    )
    assert "in the place of" in adopter.result["notes"][0]


def test_a_sparkrun_command_is_filled_in_repeatedly(adopter):
    recipe = """
defaults: {tokens: 2, spec: '{"n": {tokens}, "o": {"p": 1}}', limits: {image: 1}}
command: vllm serve {model} --spec '{spec}' --limits '{limits}' --keep {unknown}
model_revision: abc
executor_config: {shm_size: 8g, volumes: [/data], user: root}
"""
    play = adopter.play(SPARKRUN + recipe)
    assert play["args"] == {
        "spec": '{"n": 2, "o": {"p": 1}}',
        "limits": '{"image": 1}',
        "keep": "{unknown}",
        "served-model-name": "org/model",
        "revision": "abc",
    }
    assert (play["docker_options"], play["mounts"]) == (["--shm-size=8g"], ["/data:/data"])
    assert not adopter.left_out


def test_sparkruns_includes_and_overrides_without_a_command(adopter):
    base = "defaults: {tensor_parallel: 2, max_num_seqs: 8, dtype: half, enforce_eager: false}"
    adopter.source("recipes/base.yaml", SPARKRUN + base)
    recipe = """
        include: base
        defaults: {dtype: null, enable_prefix_caching: false, served_model_name: short}
        overrides:
          - {when: {nodes: {gte: 2}, arch: [sm_121]}, defaults: {max_num_seqs: 4}, env: {A: b}}
          - {when: {nodes: 1}, defaults: {max_num_seqs: 1}}
          - {when: {moon: full}, defaults: {max_num_seqs: 99}}
    """
    play = adopter.play(recipe)
    assert play["args"] == {
        "tensor-parallel-size": 2,
        "max-num-seqs": 4,
        "no-enable-prefix-caching": True,
        "served-model-name": "short",
    }
    assert play["env"] == {"A": "b"}
    assert "moon" in adopter.left_out


VLLM_RECIPE = """
model:
  model_id: org/big
  base_args: [--max-model-len, 4096, --trust-remote-code]
  base_env: {BASE: 1}
  docker_image: {nvidia: {cu129: old, cu130: new}, amd: other}
dependencies:
  - command: uv pip install "helper>=2"
  - {command: pip install rocm-helper, brand: AMD}
features:
  tools: {args: [--tool-call-parser, hermes]}
  draft:
    modes: {mtp: {args: [--draft, mtp]}, eagle: {args: [--draft, eagle]}}
opt_in_features: [draft]
variants:
  default: {vram_minimum_gb: 200}
  fp8:
    model_id: org/big-fp8
    vram_minimum_gb: 100
    hardware_overrides:
      dgx_spark_gb10: {extra_args: [--max-model-len, 1024], extra_env: {NIC: $IFACE_NAME}}
hardware_overrides:
  blackwell: {extra_env: {BASE: 2}}
  amd: {extra_args: [--rocm]}
"""


def test_a_recipe_of_vllm_takes_the_variant_that_fits_one_spark(adopter):
    assert adopter.play(VLLM_RECIPE) == {
        "hosts": "all",
        "image": "new",
        "packages": ["helper>=2"],
        "model": "org/big-fp8",
        "args": {
            "trust-remote-code": True,
            "max-model-len": 1024,
            "tensor-parallel-size": 1,
            "tool-call-parser": "hermes",
        },
        "env": {"BASE": "2"},
    }
    assert "env.NIC" in adopter.left_out


def test_its_variant_and_features_can_be_chosen(adopter):
    choices = ["--set=variant=default", "--set=tools=off", "--set=draft=eagle"]
    args = adopter.play(VLLM_RECIPE, *choices)["args"]
    assert (args["tensor-parallel-size"], args["draft"]) == (2, "eagle")
    assert "tool-call-parser" not in args


@pytest.mark.parametrize(
    ("gigabytes", "sparks"), [(128, 1), (256, 2), (298, 4), (512, 4), (600, 8)]
)
def test_a_model_is_spread_over_a_power_of_two(adopter, gigabytes, sparks):
    recipe = VLLM_RECIPE.replace("vram_minimum_gb: 200", f"vram_minimum_gb: {gigabytes}")
    assert adopter.play(recipe, "--set=variant=default")["args"]["tensor-parallel-size"] == sparks
    assert (f"spread over {sparks}" in adopter.result["notes"][0]) == (sparks > 1)


def test_a_model_that_its_recipe_keeps_on_one_host_is_not_spread(adopter):
    recipe = VLLM_RECIPE + "compatible_strategies: [single_node_tp]"
    assert adopter.play(recipe, "--set=variant=default")["args"]["tensor-parallel-size"] == 1
    assert "needs 200 GB" in adopter.result["notes"][0]
    recipe += "\nstrategy_hardware: {multi_node_tp: {dgx_spark_gb10: supported}}"
    play = adopter.play(recipe, "--set=variant=default", "--name=pair")
    assert play["args"]["tensor-parallel-size"] == 2


@pytest.mark.usefixtures("bubblewrap")
class TestMods:
    @pytest.fixture
    def root(self, tmp_path_factory):
        return write_tree(tmp_path_factory.mktemp("install") / "site-packages", STOCK)

    def test_a_template_needs_no_install(self, adopter):
        adopter.source("mods/chat/chat.jinja", "{{ messages }}")
        adopter.source("mods/chat/run.sh", "cp chat.jinja $WORKSPACE_DIR/fixed.jinja")
        play = adopter.play(eugr("--chat-template fixed.jinja", mods="[mods/chat]"))
        assert (play["files"], play["args"]) == (["fixed.jinja"], {"chat-template": "fixed.jinja"})
        assert Path("fixed.jinja").read_text() == "{{ messages }}"

    def test_one_mod_gives_a_patch_set_packages_and_files(self, adopter, root):
        script = f"""
            set -e
            pip install --no-cache-dir 'extra>=1'
            apt-get install -y ffmpeg
            {SED} {DIST}/{CACHE}
            echo parser > $WORKSPACE_DIR/parser.py
        """
        adopter.source("mods/all/run.sh", script)
        recipe = eugr("--plugin /workspace/vllm/parser.py", mods="[mods/all]")
        play = adopter.play(recipe, "--root", root)
        assert (play["patchsets"], play["packages"]) == (["all"], ["extra>=1"])
        assert play["files"] == [play["args"]["plugin"]] == ["files/site/parser.py"]
        release = compose([load_patchset(Path("patchsets/all"))], DirectoryTree(root))
        assert release.files == BIGGER_BLOCK
        assert "ffmpeg" in adopter.left_out
        assert adopter.play(recipe, "--root", root, "--name", "again")["patchsets"] == ["all"]

    def test_a_mod_that_cannot_be_imported_is_named(self, adopter):
        adopter.source("mods/edit/run.sh", f"{SED} {DIST}/{CACHE}")
        adopter.source("mods/fetch/run.sh", "wget https://example.invalid/parser.py")
        assert "patchsets" not in adopter.play(eugr(mods="[mods/edit, mods/fetch]"))
        assert "--vllm VERSION" in adopter.left_out
        assert "example.invalid/parser.py" in adopter.left_out

    def test_a_mod_reaches_neither_the_users_files_nor_the_projects_own(self, adopter, tmp_path):
        (tmp_path / "private").write_text("private")
        script = f"""
            touch {tmp_path}/escaped
            cd $WORKSPACE_DIR
            ln -s {tmp_path}/private link.jinja
            mkdir inventory && echo x > inventory/more.yml && echo y > unnamed.jinja
        """
        adopter.source("mods/odd/run.sh", script)
        play = adopter.play(eugr("--a link.jinja --b inventory/more.yml", mods="[mods/odd]"))
        assert play["files"] == ["files/site/inventory/more.yml"]
        assert not any(map(Path.exists, map(Path, ["escaped", "inventory", "unnamed.jinja"])))
