"""Builds images from this machine's files, because the tests cannot pull any."""

import io
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

from relgate.backends.local.hosts import toolkit

PROGRAMS = ("sh", "cat", "chmod", "id", "ls", "mkdir", "rm", "sleep", "which")
_UNUSED = re.compile(
    r"/(tests?|idlelib|ensurepip|config-3[^/]*)$|\.opt-\d\.pyc$|botocore/data/(?!s3|sts)[^/.]+$"
)


def shell_files():
    """Return the files of a shell and a few tools, with no Python."""
    programs = {f"/bin/{name}": Path(shutil.which(name)) for name in PROGRAMS}
    return programs | _libraries(programs.values())


def runtime_files(runtime):
    """Return the files of the runtime's Python, with its packages, under /usr/local."""
    python = Path(runtime.python).resolve()
    packages = toolkit.site_packages(runtime, toolkit.prefix(runtime))
    standard, inside = (
        python.parent.parent / "lib" / packages.parent.name,
        f"/usr/local/lib/{packages.parent.name}",
    )
    return {
        **shell_files(),
        **_libraries([python, *standard.glob("lib-dynload/*.so"), *packages.glob("numpy/core/*.so")]),
        "/usr/local/bin/python": python,
        **{f"{inside}/{path.name}": path for path in standard.iterdir()},
        f"{inside}/site-packages": packages,
    }


def _libraries(programs):
    listed = subprocess.run(["ldd", *programs], capture_output=True, text=True, check=False).stdout
    found = [Path(path) for path in re.findall(r"(/\S+) \(0x", listed) if "site-packages" not in path]
    return {str(path) if path.name.startswith("ld-") else f"/lib/{path.name}": path for path in found}


def import_image(engine, name, files, archive):
    def wanted(member):
        member.uid = member.gid = 0
        return None if _UNUSED.search(member.name) else member

    with tarfile.open(archive, "w", dereference=True) as tar:
        for target, source in files.items():
            tar.add(source, target, filter=wanted)
        tmp = tarfile.TarInfo("tmp")
        tmp.type, tmp.mode = tarfile.DIRTYPE, 0o1777
        tar.addfile(tmp)
    engine.api.import_image_from_file(str(archive), *name.rsplit(":", 1))
    archive.unlink()
    return name


def build(engine, name, dockerfile, files=None):
    context = io.BytesIO()
    with tarfile.open(fileobj=context, mode="w") as tar:
        for path, text in {"Dockerfile": dockerfile, **(files or {})}.items():
            member = tarfile.TarInfo(path)
            member.size, member.mode = len(text.encode()), 0o755
            tar.addfile(member, io.BytesIO(text.encode()))
    context.seek(0)
    engine.images.build(fileobj=context, custom_context=True, tag=name, forcerm=True, network_mode="none")
    return name
