"""Compares wheels by what is in them."""

from pathlib import Path

from wainwright.wheelfile import is_executable, open_wheel


def member_hashes(path: Path) -> dict[str, str]:
    """Each file's hash and executable bit. RECORD is left out, since labelling rewrites it."""
    with open_wheel(path) as wheel:
        return {
            member.filename: f"{wheel.digest(member).hex()} {is_executable(member)}"
            for member in wheel.members
            if member.filename != f"{wheel.dist_info}/RECORD"
        }


def differences(first: Path, second: Path) -> list[str]:
    if first.name != second.name:
        return [f"one is named {first.name} and the other {second.name}"]
    ours, theirs = member_hashes(first), member_hashes(second)
    return [
        name if name in ours and name in theirs else f"{name} (in only one)"
        for name in sorted(ours | theirs)
        if ours.get(name) != theirs.get(name)
    ]
