//! The cache alone, with made-up results.

use std::os::unix::fs::PermissionsExt;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::*;

fn cache(folder: &tempfile::TempDir, limit: u64) -> Cache {
    let folder = folder.path().join("cache");
    Cache { folder, limit }
}

fn store(slot: &Slot<'_>, code: &[u8], inputs: &[PathBuf]) -> io::Result<()> {
    let compiled = Compiled {
        code: code.to_vec(),
        warnings: "careful".into(),
        was_cached: false,
    };
    slot.write(
        &compiled,
        inputs,
        SystemTime::now() + Duration::from_secs(2),
    )
}

#[test]
fn an_entry_that_is_damaged_or_under_another_key_is_a_miss() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache(&folder, 1 << 20);
    let (slot, other) = (cache.slot(b"one".into()), cache.slot(b"two".into()));
    store(&slot, b"code", &[]).unwrap();
    let found = slot.read().unwrap();
    assert_eq!((found.code(), found.warnings()), (&b"code"[..], "careful"));

    let whole = fs::read(&slot.path).unwrap();
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 1;
        for damaged in [&flipped, &whole[..at]] {
            fs::write(&slot.path, damaged).unwrap();
            assert!(slot.read().is_none(), "byte {at}");
        }
    }
    store(&slot, b"code", &[]).unwrap();
    fs::rename(&slot.path, &other.path).unwrap();
    assert!(other.read().is_none());
}

#[test]
fn an_entry_lasts_as_long_as_the_contents_of_its_files() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache(&folder, 1 << 20);
    let slot = cache.slot(b"key".into());
    let inputs = ["present.h", "absent.h"].map(|name| folder.path().join(name));
    let replace = |path: &Path, text| {
        fs::write(folder.path().join("new"), text).unwrap();
        fs::rename(folder.path().join("new"), path).unwrap();
    };
    replace(&inputs[0], "1");
    store(&slot, b"code", &inputs).unwrap();
    replace(&inputs[0], "2");
    assert!(slot.read().is_none());
    replace(&inputs[0], "1");
    assert!(slot.read().is_some());
    replace(&inputs[1], "");
    assert!(slot.read().is_none());

    // The compiler may have read either version of a file that changed while it ran.
    fs::remove_file(&inputs[1]).unwrap();
    let started = SystemTime::now() - Duration::from_secs(60);
    assert!(slot.write(&slot.read().unwrap(), &inputs, started).is_err());
}

#[test]
fn an_entry_that_others_could_have_written_is_a_miss() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache(&folder, 1 << 20);
    let slot = cache.slot(b"key".into());
    store(&slot, b"code", &[]).unwrap();
    assert_eq!(fs::metadata(&cache.folder).unwrap().mode() & 0o777, 0o700);

    let elsewhere = folder.path().join("elsewhere");
    fs::rename(&slot.path, &elsewhere).unwrap();
    std::os::unix::fs::symlink(&elsewhere, &slot.path).unwrap();
    assert!(slot.read().is_none());

    fs::rename(&elsewhere, &slot.path).unwrap();
    assert!(slot.read().is_some());
    fs::set_permissions(&slot.path, fs::Permissions::from_mode(0o666)).unwrap();
    assert!(slot.read().is_none());
}

#[test]
fn the_limit_removes_what_was_used_longest_ago_and_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let cache = cache(&folder, 10_000);
    let slots = Vec::from_iter((0..30).map(|key| cache.slot(vec![key])));
    let bystander = cache.folder.join("notes.entry");
    for (index, slot) in slots.iter().enumerate() {
        store(slot, &[0; 1000], &[]).unwrap();
        fs::write(&bystander, "").unwrap();
        let then = SystemTime::UNIX_EPOCH + Duration::from_secs(index as u64);
        File::open(&slot.path).unwrap().set_modified(then).unwrap();
        assert!(slots[0].read().is_some());

        let sizes = slots.iter().flat_map(|slot| fs::metadata(&slot.path));
        assert!(sizes.map(|file| file.len()).sum::<u64>() <= cache.limit);
    }
    assert!(slots[1].read().is_none() && slots[28].read().is_some() && bystander.exists());
    assert!(store(&slots[1], &[0; 10_000], &[]).is_err());
}

#[test]
fn of_many_that_miss_at_once_one_compiles() {
    let folder = tempfile::tempdir().unwrap();
    let (cache, compilations) = (cache(&folder, 1 << 20), AtomicUsize::new(0));
    thread::scope(|scope| {
        for _ in 0..64 {
            scope.spawn(|| {
                let slot = cache.slot(b"key".into());
                let _lock = slot.lock();
                if slot.read().is_none() {
                    compilations.fetch_add(1, SeqCst);
                    thread::sleep(Duration::from_millis(50));
                    store(&slot, b"code", &[]).unwrap();
                }
            });
        }
    });
    assert_eq!(compilations.into_inner(), 1);
}
