"""The line of a project's requirements.txt that installs Kubewright on any machine.

Kubewright is on no package index, so a bare name could resolve to an unrelated package.
"""

import base64
import csv
import hashlib
import io
import json
import re
import zipfile
from importlib import metadata
from pathlib import Path

import kubewright
from kubewright.config.errors import KubewrightError

_WHEEL_METADATA = """\
Wheel-Version: 1.0
Generator: kubewright
Root-Is-Purelib: true
Tag: py3-none-any
"""
# Matches `kubewright[extras]` and `PATH/kubewright-VERSION-TAGS.whl[extras]`.
_REQUIREMENT = re.compile(
    r"^(?P<package>(?:[^#\s]*/)?kubewright-[^\s/]+\.whl|kubewright(?![-\w.]))"
    r"(?:\[(?P<extras>[^]]*)\])?",
    re.MULTILINE,
)


def build_requirement(extra: str) -> tuple[str, dict[str, bytes]]:
    """Return the requirement for the running Kubewright, and the project files that it refers to.

    An installation from a remote Git repository (PEP 610) is pinned to its commit. Any other
    source may be missing on another machine, so the installed files are vendored as a wheel.
    """
    distribution = metadata.distribution("kubewright")
    origin = json.loads(distribution.read_text("direct_url.json") or "{}")
    if (vcs := origin.get("vcs_info")) and not origin["url"].startswith("file:"):
        url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
        fragment = f"#subdirectory={origin['subdirectory']}" if "subdirectory" in origin else ""
        return f"kubewright[{extra}] @ {url}{fragment}", {}
    wheel_path = f"vendor/kubewright-{distribution.version}-py3-none-any.whl"
    return f"./{wheel_path}[{extra}]", {wheel_path: _build_wheel(distribution)}


def add_extra(requirements_file: Path, extra: str) -> bool:
    """Add `extra` to the Kubewright line of `requirements_file`. Return whether it was missing."""
    text = requirements_file.read_text()
    if not (match := _REQUIREMENT.search(text)):
        raise KubewrightError(
            f"{requirements_file}: has no Kubewright requirement to add the extra {extra} to."
            " Fix: write it as `kubewright @ URL` or as the path of a wheel."
        )
    extras = re.findall(r"[-\w]+", match["extras"] or "")
    if extra in extras:
        return False
    replacement = f"{match['package']}[{','.join([*extras, extra])}]"
    requirements_file.write_text(text[: match.start()] + replacement + text[match.end() :])
    return True


def _read_package_files() -> dict[str, bytes]:
    """An editable installation's RECORD omits them, and `components` and `stacks` are links."""
    package_directory = Path(kubewright.__file__).parent
    return {
        path.relative_to(package_directory.parent).as_posix(): path.read_bytes()
        for path in sorted(package_directory.rglob("*", recurse_symlinks=True))
        if path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
    }


def _build_wheel(distribution: metadata.Distribution) -> bytes:
    """Repack the installed files, which needs no source tree, build backend or network."""
    info_directory = f"kubewright-{distribution.version}.dist-info"
    files = _read_package_files()
    for name in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        files[f"{info_directory}/{name}"] = (distribution.read_text(name) or "").encode()
    files[f"{info_directory}/WHEEL"] = _WHEEL_METADATA.encode()

    record = io.StringIO()
    record_writer = csv.writer(record)
    for name, content in files.items():
        digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=")
        record_writer.writerow((name, f"sha256={digest.decode()}", len(content)))
    record_writer.writerow((f"{info_directory}/RECORD", "", ""))
    files[f"{info_directory}/RECORD"] = record.getvalue().encode()

    wheel = io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, content in files.items():
            # ZipInfo's default timestamp is constant, which makes the wheel reproducible.
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return wheel.getvalue()
