//! `inferlab freeze`, which writes a population to a file so that later runs can replay it.

use std::{
    fmt,
    fs::{self, File, OpenOptions},
    io::{self, BufRead, BufReader, BufWriter, Read, Write},
    path::Path,
};

use serde_json::{Value, json};

use super::{default_prompt::fit_prompt_to_model, tokenizer_chooser::Purpose, workload::Workload};
use crate::{
    assets::resolve_local_path,
    digest::{self, Pin},
    document,
    error::{Error, Result},
    progress::Progress,
    results::folder::{MANIFEST, write_atomically},
    spec::{Replay, ReplayedClass, Source, Spec, TraceSettings},
    text::escape_for_terminal,
    workload::{FrozenLine, Population},
};

/// A frozen population. `Display` gives its digest, and the YAML that replays it.
pub struct Frozen {
    sha256: String,
    heading: String,
    is_on_standard_output: bool,
    /// The `tokenizer` that counts the entries, and the `load` and `cache` that cut the file into the same slices.
    /// Sessions also need the `seed` and the `prompt`.
    slicing_settings: Value,
    /// The `source` of a spec that replays the file.
    replay_source: Value,
}

/// The names that stand for standard output.
const STANDARD_OUTPUT: [&str; 4] = ["-", "/dev/stdout", "/dev/fd/1", "/proc/self/fd/1"];
/// A line that is longer than this is not an entry.
const MAX_LINE_BYTES: u64 = 256 << 20;

/// Makes a spec's population and writes it to `path`. It contacts a server only if the tokenizer depends on it.
///
/// A file is written whole or not at all, and replaces only a frozen population. `path` may also be a pipe, or `-` for
/// standard output.
pub fn freeze(spec: &Spec, path: &Path, progress: &dyn Progress) -> Result<Frozen> {
    if spec.sweep.is_some() {
        return Err(Error::input("each point of a sweep may have its own population, and `freeze` writes one").fix(
            "choose a point, as with `--set sweep=null --set source.input_tokens=128`; a sweep's results folder has every population",
        ));
    }
    let spec = &*fit_prompt_to_model(spec, progress)?;
    let is_standard_output = STANDARD_OUTPUT.iter().any(|name| path == Path::new(name));
    let mut path = resolve_local_path(path, Path::new("."));
    let is_stream =
        is_standard_output || path.metadata().is_ok_and(|metadata| !metadata.is_file() && !metadata.is_dir());
    if !is_stream {
        check_replaceable(&path)?;
    }
    let (workload, _) = Workload::make(spec, None, Purpose::Freeze, progress)?;
    let spec = spec.settings();
    let population = workload.population;

    let count = population.entries.len();
    let heading = if is_stream {
        let written = match is_standard_output {
            true => write_stream(&population, io::stdout().lock()),
            false => OpenOptions::new().write(true).open(&path).and_then(|pipe| write_stream(&population, pipe)),
        };
        written.map_err(|error| Error::writing(&path, &error))?;
        path = "population.jsonl".into();
        format!("{count} entries; set `path` to the file that you keep them in")
    } else {
        write_file(&population, &path)?;
        format!("{count} entries in {}", path.display())
    };
    let mut class_slos = spec.source.class_slos();
    class_slos.retain(|name, _| population.entries.iter().any(|entry| entry.details.class.as_ref() == Some(name)));
    let replay = Replay {
        path,
        expected_sha256: Some(Pin(population.sha256.clone())),
        prefix_sharing: spec.source.prefix_sharing(),
        images: spec.source.images().cloned(),
        classes: class_slos.into_iter().map(|(name, slo)| (name, ReplayedClass { slo })).collect(),
        ..Replay::default()
    };
    let mut load = spec.load.clone();
    load.trace = load.trace.as_ref().map(TraceSettings::for_frozen_file);
    let mut slicing_settings = json!({"tokenizer": spec.tokenizer, "load": load, "cache": spec.cache});
    if !spec.checks.is_empty() {
        slicing_settings["checks"] = json!(spec.checks);
    }
    // The prompts of a session are put together as they are sent.
    if population.entries.iter().any(|entry| entry.details.session.is_some()) {
        slicing_settings["seed"] = spec.seed.into();
        slicing_settings["prompt"] = json!(spec.prompt);
    }
    Ok(Frozen {
        sha256: population.sha256,
        heading,
        is_on_standard_output: is_standard_output,
        slicing_settings,
        replay_source: json!({"source": Source::Replay(replay)}),
    })
}

fn write_stream(population: &Population, stream: impl Write) -> io::Result<()> {
    let mut out = BufWriter::new(stream);
    match population.write_json_lines(&mut out).and_then(|()| out.flush()) {
        // A reader such as `head` has all that it wants.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        written => written,
    }
}

fn write_file(population: &Population, path: &Path) -> Result<()> {
    let provenance = &population.provenance;
    let mut source_digests: Vec<&String> = provenance.sha256.iter().chain(provenance.class_sha256.values()).collect();
    source_digests.retain(|digest| **digest != population.sha256);
    if !source_digests.is_empty() && digest::of_file(path).is_ok_and(|existing| source_digests.contains(&&existing)) {
        return Err(refusal(path, "holds the source's own data, which would be lost"));
    }
    fs::create_dir_all(path.parent().unwrap_or(Path::new("."))).map_err(|error| Error::writing(path, &error))?;
    // The file behind a symbolic link is replaced, and the link stays.
    let file = path.canonicalize().unwrap_or(path.into());
    write_atomically(&file, |out| population.write_json_lines(out))
}

/// Refuses a file whose contents could not be made again.
fn check_replaceable(path: &Path) -> Result<()> {
    let Ok(file) = path.canonicalize() else { return Ok(()) };
    if file.is_dir() {
        return Err(refusal(path, "is a folder"));
    }
    if file.with_file_name(MANIFEST).exists() {
        return Err(refusal(path, "is part of a results folder, which is never overwritten"));
    }
    match is_frozen_population(&file).map_err(|error| Error::reading(path, &error))? {
        true => Ok(()),
        false => Err(refusal(path, "is not a frozen population, so its contents would be lost")),
    }
}

/// Returns whether every line of the file is an entry exactly as `freeze` writes it.
fn is_frozen_population(path: &Path) -> io::Result<bool> {
    let mut reader = BufReader::new(File::open(path)?);
    let mut line = Vec::new();
    while reader.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)? > 0 {
        if !FrozenLine::is_exact(&line) {
            return Ok(false);
        }
        line.clear();
    }
    Ok(true)
}

fn refusal(path: &Path, cause: &str) -> Error {
    Error::input(format!("{} {cause}", path.display())).fix("name another file with `-o`")
}

impl Frozen {
    /// Returns the file's SHA-256.
    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    /// Returns whether the entries went to standard output, where nothing else should follow them.
    pub fn is_on_standard_output(&self) -> bool {
        self.is_on_standard_output
    }
}

impl fmt::Display for Frozen {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        writeln!(out, "# {}\n# sha256 {}", escape_for_terminal(&self.heading), self.sha256)?;
        out.write_str(&document::to_yaml(self.replay_source.clone()))?;
        writeln!(out, "# For each case to send the entries that it has now, keep these too:")?;
        for key in ["tokenizer", "seed", "prompt", "load", "cache", "checks"] {
            let value = &self.slicing_settings[key];
            if !value.is_null() {
                writeln!(out, "# {key}: {value}")?;
            }
        }
        Ok(())
    }
}
