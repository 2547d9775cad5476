"""`save` where the system refuses a step, and who may read the file that it leaves."""

import contextlib
import errno
import os
import stat
import struct
import tempfile
from pathlib import Path
from unittest.mock import Mock

import pytest

import ndtable as nt
from support.systems import sync_plainly

OWNER, GROUP, SAVER, GUEST = 4001, 4002, 4003, 4004
ACCESS_ACL, DEFAULT_ACL = "system.posix_acl_access", "system.posix_acl_default"
F_FULLFSYNC = 51

needs_root = pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="needs root, to act as other users"
)


@pytest.fixture
def path():
    """A saved table of version 1, in a folder that other users can reach and write to."""
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o777)
        save(path := Path(folder, "table.safetensors"), 1)
        yield path


def save(path, version=2):
    nt.HashTable.from_arrays([0], [version]).save(path)


def version_in(path):
    assert os.listdir(path.parent) == [path.name]
    return nt.load(path)[0]


def access_to(path):
    status = path.stat()
    return status.st_uid, status.st_gid, stat.S_IMODE(status.st_mode)


def give(path, owner, group, mode):
    os.chown(path, owner, group)
    path.chmod(mode)


@contextlib.contextmanager
def acting_as(user, *groups):
    group_before, groups_before = os.getegid(), os.getgroups()
    os.setgroups(groups)
    os.setegid(user)
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)
        os.setegid(group_before)
        os.setgroups(groups_before)


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def fail_syncs(monkeypatch, is_kind, code):
    """Makes `fsync` fail for files or for folders."""
    fsync = os.fsync
    sync_plainly(monkeypatch)
    monkeypatch.setattr(
        os, "fsync", lambda fd: (failing(code) if is_kind(os.fstat(fd).st_mode) else fsync)(fd)
    )


def set_acl(path, name, *, guest, group, others):
    """Gives `path` an ACL with these permissions for `GUEST`, its group and everyone else."""
    entries = [(1, 6, -1), (2, guest, GUEST), (4, group, -1), (16, 4, -1), (32, others, -1)]
    acl = struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)
    try:
        os.setxattr(path, name, acl)
    except OSError as error:
        pytest.skip(f"cannot set an ACL here: {error}")
    return acl


@pytest.mark.posix
def test_a_folder_that_cannot_be_listed_is_synced_with_everything_else(path, monkeypatch):
    monkeypatch.setattr(os, "sync", sync := Mock())
    is_root = os.geteuid() == 0
    path.parent.chmod(0o733 if is_root else 0o333)
    with acting_as(SAVER) if is_root else contextlib.nullcontext():
        save(path)
    path.parent.chmod(0o700)
    sync.assert_called_once()
    assert version_in(path) == 2


@pytest.mark.posix
@pytest.mark.parametrize("code", [errno.EINVAL, errno.EACCES])
def test_a_file_system_that_syncs_no_folder(path, monkeypatch, code):
    fail_syncs(monkeypatch, stat.S_ISDIR, code)
    save(path)
    assert version_in(path) == 2


@pytest.mark.parametrize("code", [errno.EINVAL, errno.ENOTSUP])
def test_a_file_system_that_has_no_fsync(path, monkeypatch, code):
    fail_syncs(monkeypatch, stat.S_ISREG, code)
    save(path)
    assert version_in(path) == 2


@pytest.mark.parametrize("code", [errno.EIO, errno.ENOSPC, errno.EDQUOT, errno.EACCES])
def test_data_that_does_not_reach_the_disk_fails_the_save(path, monkeypatch, code):
    fail_syncs(monkeypatch, stat.S_ISREG, code)
    with pytest.raises(OSError, match=os.strerror(code)):
        save(path)
    assert version_in(path) == 1


def imitate_macos(monkeypatch, full_sync):
    """Returns a list that notes each sync that is asked for."""
    syncs = []

    def control(_, command):
        assert command == F_FULLFSYNC
        syncs.append("full")
        full_sync()

    monkeypatch.setattr("fcntl.F_FULLFSYNC", F_FULLFSYNC, raising=False)
    monkeypatch.setattr("fcntl.fcntl", control)
    monkeypatch.setattr(os, "fsync", lambda _: syncs.append("plain"))
    return syncs


@pytest.mark.posix
def test_macos_flushes_the_cache_of_the_drive(path, monkeypatch):
    syncs = imitate_macos(monkeypatch, lambda: None)
    save(path)
    assert syncs == ["full", "full"]


@pytest.mark.posix
@pytest.mark.parametrize("code", [errno.ENOTSUP, errno.ENOTTY, errno.EINVAL])
def test_macos_falls_back_to_fsync(path, monkeypatch, code):
    syncs = imitate_macos(monkeypatch, failing(code))
    save(path)
    assert syncs == ["full", "plain", "full", "plain"]


@pytest.mark.posix
def test_macos_does_not_hide_a_failed_flush_behind_fsync(path, monkeypatch):
    imitate_macos(monkeypatch, failing(errno.EIO))
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        save(path)
    assert version_in(path) == 1


@pytest.mark.posix
@pytest.mark.parametrize("code", [errno.EPERM, errno.ENOTSUP, errno.ENOSYS])
def test_where_modes_and_owners_are_refused_the_file_stays_private(path, monkeypatch, code):
    path.chmod(0o640)
    with monkeypatch.context() as patch:
        for name in ("chmod", "fchmod", "chown", "fchown"):
            patch.setattr(os, name, failing(code))
        save(path)
    assert (version_in(path), access_to(path)[2]) == (2, 0o600)


@needs_root
@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444])
def test_root_keeps_the_owner_and_the_group(path, mode):
    give(path, OWNER, GROUP, mode)
    save(path)
    assert access_to(path) == (OWNER, GROUP, mode)


@needs_root
def test_a_member_keeps_the_group(path):
    give(path, OWNER, GROUP, 0o660)
    with acting_as(SAVER, GROUP):
        save(path)
    assert access_to(path) == (SAVER, GROUP, 0o660)


@needs_root
@pytest.mark.parametrize(("before", "after"), [(0o640, 0o600), (0o664, 0o644), (0o604, 0o600)])
def test_no_one_gains_by_a_change_of_group(path, before, after):
    give(path, SAVER, GROUP, before)
    with acting_as(SAVER):
        save(path)
    assert access_to(path) == (SAVER, SAVER, after)


@pytest.mark.linux
def test_an_acl_is_kept(path):
    acl = set_acl(path, ACCESS_ACL, guest=4, group=0, others=0)
    save(path)
    assert os.getxattr(path, ACCESS_ACL) == acl


@pytest.mark.linux
def test_an_acl_that_is_refused_leaves_the_file_private(path, monkeypatch):
    set_acl(path, ACCESS_ACL, guest=0, group=4, others=4)
    monkeypatch.setattr(os, "setxattr", failing(errno.EPERM))
    save(path)
    assert access_to(path)[2] == 0o600


@needs_root
@pytest.mark.linux
def test_an_acl_is_not_handed_to_another_group(path):
    give(path, SAVER, GROUP, 0o644)
    set_acl(path, ACCESS_ACL, guest=0, group=4, others=4)
    with acting_as(SAVER):
        save(path)
    assert access_to(path) == (SAVER, SAVER, 0o600)


@pytest.mark.linux
def test_the_default_acl_of_the_folder_reaches_only_new_files(path):
    path.chmod(0o640)
    set_acl(path.parent, DEFAULT_ACL, guest=4, group=4, others=0)
    save(path)
    assert ACCESS_ACL not in os.listxattr(path)
    assert access_to(path)[2] == 0o640
    save(path.with_name("new"))
    assert ACCESS_ACL in os.listxattr(path.with_name("new"))


@pytest.mark.linux
@pytest.mark.parametrize("name", ["user.origin", "security.selinux"])
def test_labels_are_kept(name, path):
    try:
        os.setxattr(path, name, label := b"system_u:object_r:etc_t:s0\0")
    except OSError as error:
        pytest.skip(f"cannot set {name} here: {error}")
    path.chmod(0o444)
    save(path)
    assert (version_in(path), os.getxattr(path, name)) == (2, label)


def test_a_hard_link_keeps_the_old_table(path):
    os.link(path, link := path.with_name("link"))
    save(path)
    assert (nt.load(link)[0], nt.load(path)[0]) == (1, 2)
