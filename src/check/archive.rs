//! Takes single files out of a chart's archive. Helm reads the rest itself.
use std::fs::File;
use std::io::Read;
use std::path::Path;

use flate2::read::GzDecoder;

use crate::yaml;

/// Helm refuses a chart that unpacks to more.
const MAX_UNPACKED: u64 = 100 << 20;

/// The text of the file at `path` in the archive's one folder.
///
/// `None` also for an archive that is broken, which Helm then reports.
pub fn find(archive: &Path, path: &Path) -> anyhow::Result<Option<String>> {
    let mut unpacked = tar::Archive::new(GzDecoder::new(File::open(archive)?).take(MAX_UNPACKED));
    for entry in unpacked.entries()?.map_while(Result::ok) {
        let name = entry.path()?.into_owned();
        let mut parts = name.components();
        parts.next();
        if parts.as_path() == path && entry.header().entry_type().is_file() {
            return Ok(Some(yaml::read(entry)?));
        }
    }
    Ok(None)
}
