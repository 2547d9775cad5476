//! The memory limit of a container, or of any other Linux control group.

use std::fs;
use std::iter::successors;
use std::path::Path;

/// The lowest limit on this process, from its own groups and those above them.
pub fn memory_limit() -> Option<usize> {
    lowest_limit(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"))
}

/// Each line of `groups` is `ID:CONTROLLERS:PATH`, with no controllers in version 2.
fn lowest_limit(groups: &str, mounts: &Path) -> Option<usize> {
    let limit = |line: &str| match line.split_once(':')?.1.split_once(':')? {
        ("", group) => limit_of_v2(mounts, group),
        (controllers, group) if controllers.split(',').any(|name| name == "memory") => {
            limit_of_v1(&mounts.join("memory"), group)
        }
        _ => None,
    };
    groups.lines().filter_map(limit).min()
}

/// Its statistics also tell of the groups above those that a container can see.
fn limit_of_v1(mount: &Path, group: &str) -> Option<usize> {
    let inherited = |text: String| {
        text.lines().find_map(|line| line.strip_prefix("hierarchical_memory_limit ")?.parse().ok())
    };
    let own = mount.join(folders(mount, group).next()?);
    folders(mount, group)
        .filter_map(|folder| number(&mount.join(folder), "memory.limit_in_bytes"))
        .chain(fs::read_to_string(own.join("memory.stat")).ok().and_then(inherited))
        .min()
}

/// Above `memory.high` the system takes cached pages away, just as at `memory.max`.
fn limit_of_v2(mount: &Path, group: &str) -> Option<usize> {
    let limits =
        |folder| ["memory.max", "memory.high"].map(|name| number(&mount.join(folder), name));
    folders(mount, group).flat_map(limits).flatten().min()
}

/// The folders of `group` and of those above it, relative to `mount`. A container may have only
/// its own part of the tree mounted, and then the start of the path is not there.
fn folders<'a>(mount: &Path, group: &'a str) -> impl Iterator<Item = &'a Path> {
    let mut tails = successors(Some(group), |path| Some(path.split_once('/')?.1));
    let own = tails.find(|tail| !tail.starts_with('/') && mount.join(tail).is_dir());
    Path::new(own.unwrap_or_default()).ancestors()
}

/// None for a missing file, and for the word `max`.
fn number(folder: &Path, name: &str) -> Option<usize> {
    fs::read_to_string(folder.join(name)).ok()?.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn limit(groups: &str, files: &[(&str, &str)]) -> Option<usize> {
        let mounts = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = mounts.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        lowest_limit(groups, mounts.path())
    }

    #[test]
    fn version_2_goes_by_the_lowest_group_on_the_path() {
        let files =
            [("a/b/memory.max", "max\n"), ("a/memory.max", "700\n"), ("c/memory.max", "5\n")];
        assert_eq!(limit("0::/a/b\n", &files), Some(700));
        assert_eq!(limit("0::/\n", &files), None);
        assert_eq!(
            limit("0::/\n", &[("memory.max", "700\n"), ("memory.high", "600\n")]),
            Some(600)
        );
    }

    #[test]
    fn version_1_may_be_mounted_from_the_group_of_a_container() {
        let files = [
            ("memory/memory.limit_in_bytes", "900\n"),
            ("memory/job/memory.limit_in_bytes", "800\n"),
        ];
        assert_eq!(limit("5:cpu:/job\n4:memory:/docker/1f\n0::/\n", &files), Some(900));
        assert_eq!(limit("4:memory:/docker/1f/job\n", &files), Some(800));
    }

    #[test]
    fn version_1_knows_of_groups_that_are_out_of_sight() {
        let files = [
            ("memory/memory.limit_in_bytes", "9223372036854771712\n"),
            ("memory/memory.stat", "rss 4\nhierarchical_memory_limit 300\n"),
        ];
        assert_eq!(limit("4:hugetlb,memory:/pod/1f\n", &files), Some(300));
    }

    #[test]
    fn there_may_be_no_groups() {
        assert_eq!(limit("", &[]), None);
        assert_eq!(limit("nonsense\n4:memory:/a\n0::/a\n", &[]), None);
    }
}
