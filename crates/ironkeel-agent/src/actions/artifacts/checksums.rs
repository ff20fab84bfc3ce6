//! Finds programs that were damaged after they arrived.
//!
//! A file that has been written to is read at the next observation. Damage by the disk itself
//! leaves a file's times alone, and only [`verify`] finds it. A CRC is enough: whoever could forge
//! one could also rewrite the list.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, BufReader, ErrorKind, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result};
use flate2::CrcReader;
use ironkeel_core::base::digest;
use ironkeel_wire::system::{CHUNK, held};
use nix::errno::Errno;

/// In each folder, a line for each file. A folder from before there were such lists has none.
pub const LIST: &str = ".checksums";
/// In a folder whose files were read and found damaged, or found sound after a write.
pub const VERDICT: &str = ".verdict";

/// What this agent has read, by [`Files::identity`]. The web page asks every few minutes.
static READ: Mutex<BTreeMap<String, bool>> = Mutex::new(BTreeMap::new());

pub fn note(file: &Path, crc: u32) -> io::Result<()> {
    let mut list = File::options().append(true).create(true).open(file.with_file_name(LIST))?;
    writeln!(list, "{crc} {}", file.file_name().unwrap_or_default().display())
}

/// Reads no program, unless it was written to since it was last found sound or damaged.
pub fn seems_sound(folder: &Path) -> Result<bool> {
    judge(folder, |files| files.assumed_sound().map_or_else(|| files.read(), Ok))
}

/// Reads every program, unless this agent has done so since the last write.
pub fn verify(folder: &Path) -> Result<bool> {
    judge(folder, Files::read)
}

fn judge(folder: &Path, is_sound: impl FnOnce(&Files) -> Result<bool>) -> Result<bool> {
    let judged = || {
        if !folder.join(LIST).try_exists()? {
            return Ok(true);
        }
        let Some(files) = unless_damaged(Files::of(folder))? else { return Ok(false) };
        let known = held(&READ).get(&files.identity).copied();
        known.map_or_else(|| is_sound(&files), Ok)
    };
    judged().with_context(|| format!("cannot read {}", folder.display()))
}

/// Turns an error that shows damage into `None`. Others, such as too many open files, show nothing.
pub fn unless_damaged<T>(result: Result<T>) -> Result<Option<T>> {
    let shows_damage = |error: &io::Error| {
        use ErrorKind::{InvalidData, InvalidFilename, InvalidInput, IsADirectory, NotFound};
        let errno = error.raw_os_error().map(Errno::from_raw);
        [NotFound, IsADirectory, InvalidData, InvalidInput, InvalidFilename].contains(&error.kind())
            || matches!(errno, Some(Errno::EIO | Errno::EUCLEAN | Errno::EBADMSG))
    };
    match result {
        Err(error) if error.downcast_ref().is_some_and(shows_damage) => Ok(None),
        other => other.map(Some),
    }
}

fn crc(file: &Path) -> Result<String> {
    let mut content = BufReader::with_capacity(CHUNK, CrcReader::new(File::open(file)?));
    io::copy(&mut content, &mut io::sink())?;
    Ok(content.get_ref().crc().sum().to_string())
}

struct Files {
    verdict: PathBuf,
    sums: Vec<(PathBuf, String)>,
    /// Every write to one of them changes it.
    identity: String,
    /// Since the list was.
    were_written: bool,
}

impl Files {
    fn of(folder: &Path) -> Result<Self> {
        let stamp = |path: &Path| path.metadata().map(|it| (it.ctime(), it.ctime_nsec(), it.ino()));
        let (list, (seconds, nanos, _)) = (folder.join(LIST), stamp(&folder.join(LIST))?);
        let text = fs::read_to_string(list)?;
        let lines = text.lines().map(|line| line.split_once(' ').unwrap_or_default());
        let sums = Vec::from_iter(lines.map(|(sum, name)| (folder.join(name), sum.to_owned())));
        let stamps = sums.iter().map(|(path, _)| stamp(path)).collect::<io::Result<Vec<_>>>()?;
        let were_written = stamps.iter().any(|it| (it.0, it.1) > (seconds, nanos));
        let identity = digest::of(format!("{sums:?}{stamps:?}"));
        Ok(Self { verdict: folder.join(VERDICT), identity, were_written, sums })
    }

    /// `None` if only reading them can tell.
    fn assumed_sound(&self) -> Option<bool> {
        let kept = match fs::read_to_string(&self.verdict) {
            Err(error) if error.kind() != ErrorKind::NotFound => return None,
            kept => kept.unwrap_or_default(),
        };
        let kept = kept.split_once(' ').filter(|(_, of)| *of == self.identity);
        kept.map(|(verdict, _)| verdict == "true").or((!self.were_written).then_some(true))
    }

    fn read(&self) -> Result<bool> {
        let mut is_sound = true;
        for (path, sum) in &self.sums {
            is_sound &= unless_damaged(crc(path))?.as_ref() == Some(sum);
        }
        held(&READ).insert(self.identity.clone(), is_sound);
        if self.assumed_sound() != Some(is_sound) {
            // A disk that takes no write could not take a new copy either.
            let _ = fs::write(&self.verdict, format!("{is_sound} {}", self.identity));
        }
        Ok(is_sound)
    }
}

#[test]
fn a_write_shows_at_once_and_silent_damage_once_it_is_looked_for() {
    let folder = tempfile::tempdir().unwrap();
    let (folder, file) = (folder.path(), folder.path().join("ptp"));
    let [seems_sound, verify] = [seems_sound, verify].map(|ask| move || ask(folder).unwrap());
    let restart = || held(&READ).clear();
    assert!(seems_sound() && verify());
    super::save(&mut "sound".as_bytes(), &file).unwrap();
    assert!(seems_sound() && held(&READ).is_empty());
    assert!(verify() && !folder.join(VERDICT).exists());
    // Until the clock that stamps files has moved.
    let rewrite = |text: &str| {
        let before = Files::of(folder).unwrap().identity;
        while Files::of(folder).is_ok_and(|it| it.identity == before || !it.were_written) {
            fs::write(&file, text).unwrap();
        }
    };
    rewrite("wrong");
    assert!(!seems_sound());
    rewrite("sound");
    assert!(seems_sound());
    restart();
    assert!(seems_sound() && held(&READ).is_empty());

    fs::write(folder.join(LIST), "1 ptp\n").unwrap();
    assert!(seems_sound() && !verify());
    restart();
    assert!(!seems_sound() && !verify());
}

#[test]
fn an_error_that_says_nothing_of_the_file_is_not_damage() {
    let is_damage =
        |errno| unless_damaged::<()>(Err(io::Error::from(errno)).context("a file")).is_ok();
    assert_eq!([Errno::EIO, Errno::ENOENT, Errno::EUCLEAN].map(is_damage), [true; 3]);
    assert_eq!([Errno::EMFILE, Errno::ENOMEM, Errno::EACCES].map(is_damage), [false; 3]);
}
