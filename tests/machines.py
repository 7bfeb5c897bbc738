"""Machines made of Linux namespaces: each has its own network, processes and mounts, and no route to the outside."""

import ipaddress
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

CHECKOUT = Path(__file__).resolve().parents[1]
OWN = ["--net", "--mount", "--uts", "--pid"]
# A user's shell: none of the switches that importing `pipeline` has set in this process.
INHERITED = ("LANG", "LC_ALL", "LCG_CACHE_DIR", "LD_LIBRARY_PATH", "OMP_WAIT_POLICY", "OPENBLAS_NUM_THREADS")


def lacking(*programs):
    """What this host lacks to make machines that run `programs`."""
    if missing := [name for name in ("unshare", "nsenter", "ip", "git", *programs) if not shutil.which(name)]:
        return ", ".join(missing)
    refused = subprocess.run(["unshare", "-r", *OWN, "--fork", "--mount-proc", "true"], capture_output=True).returncode
    return "user namespaces" if refused else None


def require(*programs):
    if missing := lacking(*programs):
        pytest.skip(f"needs {missing}")


class Machine:
    """`disk` is its /srv. Without one, it is a node beside `neighbour` that sees neither that disk nor the checkout."""

    def __init__(self, disk=None, neighbour=None, env=None):
        self.disk = disk
        self.env = {name: os.environ[name] for name in INHERITED if name in os.environ} | (env or {})
        self.env |= {"HOME": "/srv/home", "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
        self.env |= {"TMPDIR": "/srv/tmp", "DVC_SITE_CACHE_DIR": "/srv/tmp/dvc"}
        self.env |= {f"GIT_{who}_{what}": "test" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")}
        if disk:
            enter, mounts = ["unshare", "-r"], f"mount --bind {shlex.quote(str(disk))} /srv"
        else:
            enter = [*neighbour.entry("--net"), "unshare"]
            venv, hidden = shlex.quote(sys.prefix), shlex.join(map(str, [CHECKOUT, neighbour.disk]))
            mounts = (
                f"mount -t tmpfs none /srv; mkdir /srv/venv; mount --bind {venv} /srv/venv; "
                f'for folder in {hidden}; do mount -t tmpfs none "$folder"; done; '
                f"mkdir -p {venv}; mount --bind /srv/venv {venv}"
            )
        # The machine lasts as long as its input is open, so it cannot outlive the tests.
        script = f"{mounts}; mkdir -p /srv/home /srv/tmp; hostname localhost; ip link set lo up; echo up; cat; true"
        command = [*enter, *OWN, "--fork", "--kill-child", "--mount-proc", "sh", "-ec", script]
        self._power = psutil.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/")
        assert self._power.stdout.readline() == b"up\n"
        self.pid = self._power.children()[0].pid
        self._started = []

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.switch_off()

    def entry(self, *namespaces):
        return ["nsenter", f"--target={self.pid}", "--user", "--preserve-credentials", *namespaces]

    def start(self, script, **options):
        options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL} | options
        command = [*self.entry(*OWN), "bash", "-ec", f"cd /srv\n{script}"]
        self._started.append(subprocess.Popen(command, env=self.env, text=True, **options))
        return self._started[-1]

    def run(self, script, fails=False):
        """All that it printed."""
        process = self.start(script, stdout=subprocess.PIPE)
        said = process.communicate(timeout=900)[0]
        assert bool(process.returncode) == fails, said
        return said

    def processes(self, pattern=""):
        """The live ones whose command line matches."""
        found, own = [], Path(f"/proc/{self.pid}/ns/pid").readlink()
        for process in psutil.process_iter(["cmdline"]):
            line = " ".join(process.info["cmdline"] or [])
            try:
                if line and re.search(pattern, line) and Path(f"/proc/{process.pid}/ns/pid").readlink() == own:
                    found.append(process)
            except OSError:  # it has ended, or is another user's
                continue
        return found

    def switch_off(self):
        if not self._power.stdin.closed:
            self._power.kill()
            self._power.communicate()
        for process in self._started:
            process.wait()


def traced(script, log):
    """`script`, with every address that it or its descendants send to written to `log`."""
    # strace stops a thread at every call until it makes one of these, and each thread begins with the last.
    calls = "connect,sendto,sendmsg,sendmmsg,set_robust_list"
    return f"strace -f --seccomp-bpf -qq -s 0 -e signal=none -e trace={calls} -o {log} bash -ec {shlex.quote(script)}"


def tried(log):
    """(the loopback addresses in a trace, the others). Asking a name server counts as another, wherever it is."""
    found = set(re.findall(r'sin6?_port=htons\((\d+)\)[^"]*"([^"]+)"', log.read_text()))
    local = {(p, a) for p, a in found if p != "53" and ipaddress.ip_address(a.removeprefix("::ffff:")).is_loopback}
    return local, found - local
