//! Finds programs that were damaged after they arrived.
//!
//! A file that has been written to is read at the next observation. Damage by the disk itself
//! leaves a file's times alone, and only [`verify`] finds it. A CRC is enough: whoever could forge
//! one could also rewrite the list.

use std::fs::{self, File};
use std::io::{self, BufReader, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use flate2::CrcReader;
use ironkeel_core::base::digest;
use ironkeel_wire::system::CHUNK;

/// In each folder, a line for each file. A folder from before there were such lists has none.
pub const LIST: &str = ".checksums";
pub const VERDICTS: &str = "/run/ironkeel/programs";

/// Notes the checksum of what `write` takes from `content`, as that of `file`.
pub fn note(
    file: &Path,
    content: &mut dyn Read,
    write: impl FnOnce(&mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let mut content = CrcReader::new(content);
    write(&mut content)?;
    let mut list = File::options().append(true).create(true).open(file.with_file_name(LIST))?;
    writeln!(list, "{} {}", content.crc().sum(), file.file_name().unwrap_or_default().display())
}

/// Reads no program, unless it was written to since it was last found sound or damaged.
pub fn seems_sound(folder: &Path, verdicts: &Path) -> bool {
    let Ok(files) = Files::of(folder) else { return !folder.join(LIST).exists() };
    let kept = fs::read_to_string(verdict_path(folder, verdicts)).unwrap_or_default();
    match kept.split_once(' ').filter(|(_, of)| *of == files.identity) {
        Some((verdict, _)) => verdict == "true",
        None => !files.were_written || verify(folder, verdicts),
    }
}

/// Reads every program. One that cannot be read is damaged.
pub fn verify(folder: &Path, verdicts: &Path) -> bool {
    let Ok(files) = Files::of(folder) else { return !folder.join(LIST).exists() };
    let is_sound = files.sums.iter().all(|(path, sum)| crc(path).is_ok_and(|it| it == *sum));
    // Without it, the files are only read again.
    let _ = fs::create_dir_all(verdicts).and_then(|()| {
        fs::write(verdict_path(folder, verdicts), format!("{is_sound} {}", files.identity))
    });
    is_sound
}

fn verdict_path(folder: &Path, verdicts: &Path) -> PathBuf {
    verdicts.join(digest::of(&*folder.to_string_lossy()))
}

fn crc(file: &Path) -> io::Result<String> {
    let mut content = BufReader::with_capacity(CHUNK, CrcReader::new(File::open(file)?));
    io::copy(&mut content, &mut io::sink())?;
    Ok(content.get_ref().crc().sum().to_string())
}

struct Files {
    sums: Vec<(PathBuf, String)>,
    /// Every write to one of them changes it.
    identity: String,
    /// Since the list was.
    were_written: bool,
}

impl Files {
    fn of(folder: &Path) -> io::Result<Self> {
        let stamp = |path: &Path| path.metadata().map(|it| (it.ctime(), it.ctime_nsec(), it.ino()));
        let (list, (seconds, nanos, _)) = (folder.join(LIST), stamp(&folder.join(LIST))?);
        let text = fs::read_to_string(list)?;
        let lines = text.lines().map(|line| line.split_once(' ').unwrap_or_default());
        let sums = Vec::from_iter(lines.map(|(sum, name)| (folder.join(name), sum.to_owned())));
        let stamps = sums.iter().map(|(path, _)| stamp(path)).collect::<io::Result<Vec<_>>>()?;
        let were_written = stamps.iter().any(|it| (it.0, it.1) > (seconds, nanos));
        Ok(Self { identity: digest::of(format!("{text}{stamps:?}")), were_written, sums })
    }
}

#[test]
fn a_write_shows_at_once_and_silent_damage_once_it_is_looked_for() {
    let (folder, verdicts) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let (folder, verdicts, file) = (folder.path(), verdicts.path(), folder.path().join("ptp"));
    assert!(seems_sound(folder, verdicts) && verify(folder, verdicts));
    super::save(&mut "sound".as_bytes(), &file).unwrap();
    assert!(seems_sound(folder, verdicts) && !verdict_path(folder, verdicts).exists());
    // Until the clock that stamps files has moved.
    let rewrite = |text: &str| {
        let before = Files::of(folder).unwrap().identity;
        while Files::of(folder).is_ok_and(|it| it.identity == before || !it.were_written) {
            fs::write(&file, text).unwrap();
        }
    };
    rewrite("wrong");
    assert!(!seems_sound(folder, verdicts));
    rewrite("sound");
    assert!(seems_sound(folder, verdicts));

    fs::write(folder.join(LIST), "1 ptp\n").unwrap();
    assert!(seems_sound(folder, verdicts));
    assert!(!verify(folder, verdicts) && !seems_sound(folder, verdicts));
}
