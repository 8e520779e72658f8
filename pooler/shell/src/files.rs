//! Reading the files of a configuration.

use std::fs::File;
use std::io::{self, Read};

use pgshoal_core::config;

/// Reads one byte past the limit, so that the parser can tell that it was passed.
pub fn read_file(path: &str) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(config::FILE_BYTES_MAX as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
