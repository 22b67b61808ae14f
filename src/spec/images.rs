//! Defines a source's `images`, which are attached to each request.

use std::path::{Path, PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{Count, resolve_path};

/// Images, attached at run time. They stay out of the frozen file, and have their own digest.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Images {
    /// In pixels.
    pub width: Count<8192>,
    /// In pixels.
    pub height: Count<8192>,
    /// Images a request.
    #[serde(default = "default_image_count")]
    pub count: Count<1024>,
    /// Pictures to resize and send. Default: seeded noise.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Pictures>,
}

fn default_image_count() -> Count<1024> {
    Count(1)
}

/// A folder of pictures.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Pictures {
    /// The folder. Its PNG and JPEG files are used.
    pub path: PathBuf,
}

impl Images {
    pub(super) fn resolve_path(&mut self, folder: &Path) {
        if let Some(pictures) = &mut self.source {
            resolve_path(&mut pictures.path, folder);
        }
    }
}
