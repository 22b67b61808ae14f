//! Finds the GGUF file that a tag names in a hub repository, and reads a file's header without downloading the rest.

use std::{
    fs,
    io::{BufReader, Read},
    path::Path,
};

use reqwest::{Method, StatusCode};
use serde::Deserialize;
use walkdir::WalkDir;

use super::{
    cache,
    download::{RemoteFile, retry},
    gguf_names::{model_files, models_with_tag},
    hub::{HubRepo, REFS_FOLDER, SNAPSHOTS_FOLDER, is_commit_hash},
    location::is_hub_path,
    model_folder::FileStart,
};
use crate::{
    error::{Error, Result},
    progress::Progress,
};

/// `.files/COMMIT` in a repository's cache folder lists the commit's files, one on each line.
const FILE_LISTS_FOLDER: &str = ".files";
const MAX_LISTING_BYTES: u64 = 16 << 20;
/// An error lists at most this many files.
const MAX_LISTED_MODELS: usize = 40;

/// The hub's description of a revision.
#[derive(Deserialize)]
struct RevisionInfo {
    siblings: Vec<RepoFile>,
}

#[derive(Deserialize)]
struct RepoFile {
    rfilename: String,
}

impl HubRepo {
    /// Returns the first file of the one GGUF model that `tag` names.
    pub(super) fn find_gguf(&self, tag: &str, progress: &dyn Progress) -> Result<String> {
        let models = match self.list_files(progress) {
            Ok(files) => model_files(&files),
            Err(error) => return self.find_cached_gguf(tag, progress).ok_or(error),
        };
        let name = self.pinned_id();
        match models_with_tag(&models, tag)[..] {
            [model] => Ok(model.into()),
            [] if models.is_empty() => Err(Error::input(format!("{name} has no GGUF files"))
                .fix(format!("remove `:{tag}`, or name a repository of GGUF files"))),
            [] => {
                let models: Vec<&str> = models.iter().map(String::as_str).collect();
                Err(Error::input(format!("{name} has no GGUF file of the type {tag}"))
                    .fix(format!("after the colon, write the type or the name of one of: {}", list(&models))))
            }
            ref matches => Err(Error::input(format!("{name} has {} GGUF models of the type {tag}", matches.len()))
                .fix(format!("after the colon, write the name of one of: {}", list(matches)))),
        }
    }

    /// Lets `parse` read as much of the start of a file as it needs, and caches nothing.
    pub(super) fn read_start<T>(
        &self,
        file: &str,
        progress: &dyn Progress,
        parse: impl Fn(FileStart) -> Result<T>,
    ) -> Result<T> {
        if self.is_offline || self.was_access_denied {
            return Err(self.missing_file_error(file));
        }
        let remote = self.remote_file(file, progress)?;
        let name = format!("{}/{file}", self.pinned_id());
        retry(|| {
            let response = remote.request(Method::GET)?;
            match response.status() {
                status if status.is_success() => {}
                StatusCode::NOT_FOUND => return Err(self.missing_file_error(file)),
                status => return Err(self.status_error(status)),
            }
            let length = response.content_length();
            remote.parse_body(response, |body| {
                let start = FileStart { reader: &mut BufReader::new(body), name: name.clone(), path: None, length };
                parse(start).map_err(|error| error.at(&name))
            })
        })
    }

    /// Returns the paths of the revision's files, apart from those that are not safe in a URL or in the cache.
    fn list_files(&self, progress: &dyn Progress) -> Result<Vec<String>> {
        let list_path = self.commit_folder(FILE_LISTS_FOLDER);
        if let Ok(text) = fs::read_to_string(&list_path) {
            return Ok(text.lines().filter(|file| is_hub_path(file)).map(String::from).collect());
        }
        if self.is_offline {
            return Err(self.not_cached_error("such a GGUF file"));
        }

        let revision = self.commit.replace('/', "%2F");
        let remote = self.remote_path(&format!("api/models/{}/revision/{revision}", self.id), progress)?;
        let info = retry(|| self.request_revision_info(&remote))?;
        let paths = info.siblings.into_iter().map(|file| file.rfilename);
        let files: Vec<String> = paths.filter(|file| is_hub_path(file)).collect();
        if is_commit_hash(&self.commit) {
            cache::write_metadata(&list_path, &files.join("\n"));
        } else {
            // The mirror reports no commits, and only now is the revision known to exist.
            cache::write_metadata(&self.cache_folder.join(REFS_FOLDER).join(&self.commit), &self.commit);
        }
        Ok(files)
    }

    fn request_revision_info(&self, remote: &RemoteFile) -> Result<RevisionInfo> {
        let response = remote.request(Method::GET)?;
        if !response.status().is_success() {
            return Err(self.status_error(response.status()));
        }
        remote.parse_body(response, |body| {
            serde_json::from_reader(BufReader::new(body.take(MAX_LISTING_BYTES)))
                .map_err(|_| remote.download_error("the reply is not a list of the repository's files"))
        })
    }

    /// Looks for the model among the files in the caches, for when the hub does not list the repository's.
    fn find_cached_gguf(&self, tag: &str, progress: &dyn Progress) -> Option<String> {
        let snapshots = self.cache_folders().map(|folder| folder.join(SNAPSHOTS_FOLDER).join(&self.commit));
        let models = model_files(&snapshots.flat_map(|snapshot| files_under(&snapshot)).collect::<Vec<_>>());
        let [model] = models_with_tag(&models, tag)[..] else { return None };
        if !self.is_offline {
            progress.warning(&format!("the hub did not list the files of {}; using the cached {model}", self.id));
        }
        Some(model.into())
    }
}

/// Returns the paths within a folder, as the hub writes them.
fn files_under(folder: &Path) -> Vec<String> {
    let entries = WalkDir::new(folder).into_iter().flatten();
    let paths = entries.filter_map(|entry| Some(entry.path().strip_prefix(folder).ok()?.to_str()?.replace('\\', "/")));
    paths.filter(|path| is_hub_path(path)).collect()
}

fn list(models: &[&str]) -> String {
    let ellipsis = if models.len() > MAX_LISTED_MODELS { ", …" } else { "" };
    format!("{}{ellipsis}", models[..models.len().min(MAX_LISTED_MODELS)].join(", "))
}
