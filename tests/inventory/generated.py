"""Random inventories and patterns that Ansible and sparkctl must read alike."""

import json

import yaml

GROUPS = ["lab", "prod", "rack_a", "rack-b", "gpu", "Edge", "z9"]
WRITTEN_HOSTS = [
    *("s1", "s2", "s3:2222", "s[1:4]", "s[01:09:2]", "s[:2]", "r-[a:c]", "r-[x:B:2]"),
    *("n[1:2]-[a:b].example.com:2200", "10.0.0.[8:11]", "[2001:db8::1]:22", "2001:db8::2", "café"),
]
HOSTS = ["s1", "s2", "s3", "s03", "r-a", "10.0.0.9", "café"]
VALUES = [1, 0.5, True, None, "text", "two words", "{{ a }}", [1, "b"], {"x": 1}, {"y": {"z": 2}}]
INI_VALUES = [
    *("1", "1.10", "010", "0x1F", "1e3", "-2", "true", "True", "None", "yes", "", "a=b", "a#b"),
    *("'8'", "\"'8'\"", '"two words"', "[1,2]", "1,2", "\"{'x': 1}\"", "'{{ a }}'", "x # note"),
]
TERMS = [
    *(*GROUPS, *GROUPS, *HOSTS, "all", "all", "ungrouped", "*", "s*", "r*", "*.example.com", "s?"),
    *("10.0.*", "~s\\d$", "~(lab|r)", "all[0]", "all[-1]", "all[1:3]", "all[2:]", "lab[0]"),
    *("lab[0:1]", "s*[1:2]", "*[1:9]", "r-[ab]", "localhost"),
]


def write_case(rng, folder):
    """Write an inventory under `folder`, and say how to read it and what to select."""
    ranking = rng.sample(GROUPS, len(GROUPS))  # children rank below parents, so there is no loop
    files = []
    for number in range(rng.randint(1, 3)):
        suffix = rng.choice([".ini", "", ".yml", ".yaml", ".json"])
        path = folder / rng.choice(["a", "a", "b", "a/deeper"]) / f"{number}{suffix}"
        if suffix == ".ini" or (not suffix and rng.random() < 0.5):
            _write(path, _ini(rng, ranking))
        else:
            _write(path, _dump(_groups(rng, ["all", *ranking], 3) or {"all": None}, suffix))
        files.append(path)
    for root in ("a", "b", "playbooks"):
        _write_vars(rng, folder / root / "group_vars", ["all", "ungrouped", *GROUPS])
        _write_vars(rng, folder / root / "host_vars", HOSTS)
    _write(folder / "a/notes.md", "Not [an] inventory.")
    sources = rng.choice([files, [folder / "a", folder / "b"], [*files, "s1:2022,extra,"]])
    return {
        "project": str(folder),
        "sources": list(map(str, sources)),
        "patterns": ["all", *(_pattern(rng) for _ in range(25))],
    }


def _write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8")


def _dump(data, suffix):
    return json.dumps(data) if suffix == ".json" else yaml.safe_dump(data, sort_keys=False)


def _some(rng, choices, most):
    return rng.sample(choices, rng.randint(0, min(most, len(choices))))


def _variables(rng, values=VALUES):
    return {name: rng.choice(values) for name in _some(rng, ["a", "b", "c", "ansible_port"], 3)}


def _priority(rng):
    return {"ansible_group_priority": rng.randint(0, 3)} if rng.random() < 0.3 else {}


def _groups(rng, ranking, most):
    groups = {}
    for name in _some(rng, ranking, most):
        sections = [
            ("hosts", {host: _variables(rng) or None for host in _some(rng, WRITTEN_HOSTS, 3)}),
            ("vars", _variables(rng) | _priority(rng)),
            ("children", _groups(rng, ranking[ranking.index(name) + 1 :], 2) or None),
        ]
        groups[name] = dict(rng.sample(sections, 3))
    return groups


def _ini(rng, ranking):
    def pairs(variables):
        return [f"{name}={value}" for name, value in variables.items()]

    def hosts():
        chosen = _some(rng, WRITTEN_HOSTS, 3)
        lines = [" ".join([host, *pairs(_variables(rng, INI_VALUES))]) for host in chosen]
        # Both programs refuse a line that begins with [ and ends with ], as a bad heading.
        return [f"{line} #" if line[0] + line[-1] == "[]" else line for line in lines]

    groups = [name for name in ["all", *ranking] if rng.random() < 0.7]
    sections = []
    for index, name in enumerate(groups):
        sections.append([f"[{name}]  # note", *hosts()])
        sections.append([f"[{name}:vars]", *pairs(_variables(rng, INI_VALUES) | _priority(rng))])
        sections.append([f"[{name}:children]", *_some(rng, groups[index + 1 :], 2)])
    rng.shuffle(sections)
    return "\n".join(["; note", *hosts(), *(line for each in sections for line in each)])


def _write_vars(rng, folder, names):
    folder.mkdir(parents=True)
    layouts = [[""], [".yml"], [".json"], [".yml", ".yaml"], ["/1.yml", "/2/x", "/3.txt", ".yml"]]
    for name in _some(rng, names, 4):
        for end in rng.choice(layouts):
            _write(folder / f"{name}{end}", _dump(_variables(rng), end))


def _pattern(rng):
    terms = [rng.choice(["", "", "", "&", "!"]) + term for term in rng.sample(TERMS, 3)]
    return rng.choice([":", ",", ", "]).join(terms[: rng.randint(1, 3)])
