"""Starts the agent from a zip that arrives on stdin, so that it needs no installation."""

PACKAGE = "sparkctl_agent"

# One line, since it passes through whatever login shell the host has.
_PROGRAM = (
    "import gc,os,sys;gc.set_threshold(50000);"
    "sys.version_info>=(3,10) or sys.exit('sparkctl needs Python 3.10 or later, and '"
    "+sys.executable+' is older: set ansible_python_interpreter');"
    "import hashlib;"
    "i=sys.stdin.buffer;z=i.read(int(i.readline()));"
    "sys.argv[2:] in ([],[hashlib.sha256(z).hexdigest()]) or sys.exit('the agent was altered');"
    "f=open(os.memfd_create('sparkctl'),'wb');f.write(z);f.flush();"
    "sys.path.insert(0,'/proc/self/fd/'+str(f.fileno()));"
    f"from {PACKAGE}.main import main;main(sys.argv[1],z)"
)


def command(python: str, role: str, expected_hash: str | None = None) -> list[str]:
    return [python, "-I", "-S", "-c", _PROGRAM, role, *filter(None, [expected_hash])]


def frame(bundle: bytes) -> bytes:
    return b"%d\n%b" % (len(bundle), bundle)
