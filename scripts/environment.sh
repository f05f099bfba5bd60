# Sourced by the scripts beside it: installs the checkout into a virtual environment of their own.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$checkout/.cache/venv
python=${PYTHON:-python3}

heading() {
    if [[ -t 1 && -z ${NO_COLOR:-} ]]; then
        printf '\n\033[1m%s\033[0m\n' "$*"
    else
        printf '\n%s\n' "$*"
    fi
}

fail() {
    printf 'error: %s\n' "$*" >&2
    exit 1
}

# Installs those of the Debian packages that are missing, or says why it can't.
apt_install() {
    local package missing=() apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq)
    if ! command -v apt-get >/dev/null; then
        echo "There is no apt here. Install your distribution's equivalents of: $*" >&2
        return 1
    fi
    for package; do
        [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>&1) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    if ((EUID)); then
        apt=(sudo -n "${apt[@]}")
        if ! sudo -n true 2>/dev/null; then
            echo "This needs root: sudo apt-get install ${missing[*]}" >&2
            return 1
        fi
    fi
    echo "Installing with apt: ${missing[*]}"
    # One stale repository fails the update, and need not stop the install.
    "${apt[@]}" update || true
    "${apt[@]}" -o DPkg::Lock::Timeout=300 install -y --no-install-recommends "${missing[@]}" \
        </dev/null >/dev/null
}

require_python() {
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
        fail "$python is not Python 3.10 or later. PYTHON=/path/to/python chooses another."
    "$python" -c 'import ensurepip' 2>/dev/null ||
        apt_install "$("$python" -c 'import sys; print("python3.%d-venv" % sys.version_info[1])')" ||
        fail "$python can't make a virtual environment."
}

# Takes pip's name for what to install: ".", or ".[dev]". A second run costs nothing.
install_checkout() {
    local origin installed=$venv/installed$1
    origin="$checkout $("$python" -c 'import sys; print(sys.base_prefix, sys.version)')"
    if [[ $(cat "$venv/origin" 2>/dev/null) != "$origin" ]]; then
        "$python" -m venv --clear "$venv"
        echo "$origin" >"$venv/origin"
    fi
    if [[ $(cat "$installed" 2>/dev/null) != "$(<"$checkout/pyproject.toml")" ]]; then
        echo "Installing sparkctl into $venv"
        (cd "$checkout" && "$venv/bin/python" -m pip install -qq -e "$1")
        # An install with extras counts as the plain one too: the demo runs inside the tests.
        cp "$checkout/pyproject.toml" "$venv/installed."
        cp "$checkout/pyproject.toml" "$installed"
    fi
    # pip compiles no editable install, and under PYTHONDONTWRITEBYTECODE every command would.
    "$venv/bin/python" -m compileall -q "$checkout/sparkctl"
    export PATH=$venv/bin:$PATH
}
