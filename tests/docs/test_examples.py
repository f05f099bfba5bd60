import pytest

from sparkctl.errors import BadInput
from sparkctl.inventory.variables import Variables
from tests.docs.examples import Example, all_examples, load_example
from tests.starter.validation import complaints
from tests.support.needs import CHECKOUT


@pytest.mark.parametrize("example", list(all_examples()), ids=lambda example: example.place)
def test_an_example_loads_and_fits_its_schema(project, example):
    kind, data = load_example(example, project)
    assert kind is None or complaints(kind, data) == []


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("yaml", "- {hosts: lab, seriall: 1}"),
        ("yaml", "checks: {helth: false}"),
        ("yaml", "confirm: ['(']"),
        ("yaml", "vllm_service: {kind: systemd}"),
        ("yaml", "lab: {hosts: {a: {ansible_port: ssh}}}"),
        ("yaml", "services: {vllm: {image: x}}"),
        ("ini", "[lab]\na vllm_url=nowhere"),
        ("ini", "[defaults]\nremote_port = ssh"),
    ],
)
def test_a_faulty_example_would_be_caught(project, language, text):
    with pytest.raises(BadInput):
        load_example(Example("page.md:1", language, text), project)


def test_the_checkout_names_no_host_but_the_sandboxs(project):
    folder = CHECKOUT / "inventory"
    for path in [folder / "hosts.yml", *folder.glob("examples/*")]:
        project.write(path.relative_to(CHECKOUT), path.read_text("utf-8"))
    assert project.load().hosts == {}
    project.write("inventory/sandbox.yml", "lab: {hosts: {box: }}")
    [host] = project.load().select("all")
    assert (host.name, host.groups, host.vars) == ("box", ("lab",), {})


def test_the_manual_lists_every_variable():
    pages = [CHECKOUT / "docs" / name for name in ("inventory.md", "connections.md")]
    text = "".join(page.read_text("utf-8") for page in pages)
    assert [name for name in Variables.model_fields if f"`{name}`" not in text] == []
