//! Seeded key hashing for watermarks and Bloom filters.
//!
//! The seed prevents clients from choosing colliding keys. Processes with the same seed compute
//! the same hashes, which makes snapshots portable between them.

use std::fmt::{self, Display, Write};
use std::hash::{DefaultHasher, Hash, Hasher};

use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Hashes `key` through its `Hash` implementation. `String` and `str` give equal hashes.
pub(crate) fn hash_key(seed: u64, key: &(impl Hash + ?Sized)) -> u64 {
    let mut hasher = ChainedHasher(seed);
    key.hash(&mut hasher);
    hasher.finish()
}

/// Hashes the `Display` output of `key` without allocating.
pub(crate) fn hash_key_text(key: &(impl Display + ?Sized)) -> u64 {
    let mut writer = HashWriter(DefaultHasher::new());
    _ = write!(writer, "{key}");
    writer.0.finish()
}

/// Uses each hash as the seed of the next. For keys of a few bytes, this is faster than
/// initialising a streaming hasher.
struct ChainedHasher(u64);

impl Hasher for ChainedHasher {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = xxh3_64_with_seed(bytes, self.0);
    }

    fn finish(&self) -> u64 {
        self.0
    }
}

struct HashWriter(DefaultHasher);

impl Write for HashWriter {
    /// Writes byte by byte, so that the hash does not depend on how `Display` splits its output.
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| self.0.write_u8(byte));
        Ok(())
    }
}
