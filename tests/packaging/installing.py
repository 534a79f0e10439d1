"""What the tests of installed files share."""

import subprocess

from support.processes import BUILD, TIMEOUT, environment


def output(*command, cwd=None, timeout=TIMEOUT, **variables):
    """Runs a command that must succeed, and returns both of its streams."""
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=environment(**variables),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=timeout,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def install(root):
    output("meson", "install", "-C", BUILD, "--no-rebuild", "--destdir", root)
    return root


def find(root, pattern):
    (path,) = root.rglob(pattern)
    return path
