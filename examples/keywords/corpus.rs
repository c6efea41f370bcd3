//! A folder of labelled recordings, and the ways to split it.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use crate::features::{Features, features};
use crate::{Result, audio};

/// The Free Spoken Digit Dataset tests on each speaker's first takes of each word.
const TEST_TAKES: u32 = 5;

pub struct Clip {
    pub word: usize,
    /// Who spoke, and which take it is, if the file's name says.
    source: Option<(String, u32)>,
    pub samples: Vec<f32>,
    pub features: Features,
}

impl Clip {
    fn is_early_take(&self) -> bool {
        self.source
            .as_ref()
            .is_some_and(|(_, take)| *take < TEST_TAKES)
    }

    pub fn speaker(&self) -> Option<&str> {
        self.source.as_ref().map(|(speaker, _)| speaker.as_str())
    }
}

pub struct Corpus {
    pub words: Vec<String>,
    pub clips: Vec<Clip>,
}

impl Corpus {
    /// Reads files named `WORD_SPEAKER_TAKE.wav`, or with any names in one subfolder a word.
    pub fn read(folder: &Path) -> Result<Self> {
        let files = find_files(folder)?;
        let words = BTreeSet::from_iter(files.iter().map(|(word, _)| word.clone()));
        let words = Vec::from_iter(words);
        if words.len() < 2 {
            return Err(format!(
                "{} needs recordings of two words or more, named WORD_SPEAKER_TAKE.wav or in one \
                 subfolder a word",
                folder.display()
            )
            .into());
        }
        let read = |(word, path): &(String, PathBuf)| -> Result<Clip> {
            let named = parse_name(path).filter(|name| name.0 == word);
            let samples = audio::read(path)?;
            Ok(Clip {
                word: words.partition_point(|other| other < word),
                source: named.map(|(_, speaker, take)| (speaker.into(), take)),
                features: features(samples.clone())?,
                samples,
            })
        };
        let clips = files.iter().map(read).collect::<Result<_>>()?;
        Ok(Self { words, clips })
    }

    /// Clips to train on and to test on: the data set's own split if the names allow it, and
    /// otherwise every fifth clip of each word is for the test.
    pub fn split(&self) -> Result<[Vec<&Clip>; 2]> {
        let (early, late): (Vec<_>, Vec<_>) = self.clips.iter().partition(|c| c.is_early_take());
        let has_all = |clips: &[&Clip]| {
            BTreeSet::from_iter(clips.iter().map(|clip| clip.word)).len() == self.words.len()
        };
        let are_named = self.clips.iter().all(|clip| clip.source.is_some());
        if are_named && has_all(&early) && has_all(&late) && early.len() <= late.len() {
            return Ok([late, early]);
        }
        let (mut parts, mut seen) = ([Vec::new(), Vec::new()], vec![0; self.words.len()]);
        for clip in &self.clips {
            parts[usize::from(seen[clip.word] % 5 == 1)].push(clip);
            seen[clip.word] += 1;
        }
        match seen.iter().position(|&count| count < 2) {
            Some(word) => {
                Err(format!("'{}' needs two recordings or more", self.words[word]).into())
            }
            None => Ok(parts),
        }
    }

    /// The other speakers' clips, this speaker's first takes, and the rest of this speaker's.
    pub fn leave_out(&self, speaker: &str) -> Result<[Vec<&Clip>; 3]> {
        let mut parts = [Vec::new(), Vec::new(), Vec::new()];
        for clip in &self.clips {
            let is_own = clip.speaker() == Some(speaker);
            parts[usize::from(is_own) + usize::from(is_own && !clip.is_early_take())].push(clip);
        }
        if parts.iter().any(Vec::is_empty) {
            let speakers = BTreeSet::from_iter(self.clips.iter().filter_map(Clip::speaker));
            return Err(format!(
                "adapting needs files WORD_{speaker}_TAKE.wav with takes below {TEST_TAKES} and \
                 from {TEST_TAKES} on, and other speakers' files; the speakers here are {speakers:?}"
            )
            .into());
        }
        Ok(parts)
    }
}

/// Each recording and its word.
fn find_files(folder: &Path) -> Result<Vec<(String, PathBuf)>> {
    let entries = list(folder)?;
    let mut files = Vec::new();
    // The data set keeps its files here.
    if entries.contains(&folder.join("recordings")) && !entries.iter().any(is_wav) {
        return find_files(&folder.join("recordings"));
    }
    for path in entries {
        if path.is_dir() {
            let word = path.file_name().unwrap_or_default().to_string_lossy();
            let recordings = list(&path)?.into_iter().filter(is_wav);
            files.extend(recordings.map(|file| (word.to_string(), file)));
        } else if is_wav(&path) {
            let Some((word, ..)) = parse_name(&path) else {
                let cure = "name it WORD_SPEAKER_TAKE.wav, or move it to a subfolder for its word";
                return Err(format!("{}: {cure}", path.display()).into());
            };
            files.push((word.into(), path));
        }
    }
    Ok(files)
}

/// In order, without hidden files and folders such as `_background_noise_`.
fn list(folder: &Path) -> Result<Vec<PathBuf>> {
    let mut paths = Vec::new();
    for entry in fs::read_dir(folder).map_err(|error| format!("{}: {error}", folder.display()))? {
        let entry = entry?;
        if !entry.file_name().to_string_lossy().starts_with(['.', '_']) {
            paths.push(entry.path());
        }
    }
    paths.sort();
    Ok(paths)
}

fn is_wav(path: &impl AsRef<Path>) -> bool {
    let extension = path.as_ref().extension();
    extension.is_some_and(|extension| extension.eq_ignore_ascii_case("wav"))
}

fn parse_name(path: &Path) -> Option<(&str, &str, u32)> {
    let (rest, take) = path.file_stem()?.to_str()?.rsplit_once('_')?;
    let (word, speaker) = rest.rsplit_once('_')?;
    Some((word, speaker, take.parse().ok()?))
}
