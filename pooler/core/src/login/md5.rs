//! The two hashes of the `md5` method.

use md5::{Digest, Md5};

/// What is stored after `md5`.
pub(super) fn secret(password: &[u8], user: &str) -> [u8; 32] {
    hex_digest(password, user.as_bytes())
}

/// The text of the PasswordMessage that answers `salt`.
pub(super) fn response(secret: &[u8; 32], salt: &[u8]) -> Vec<u8> {
    [b"md5", &hex_digest(secret, salt)[..]].concat()
}

fn hex_digest(first: &[u8], second: &[u8]) -> [u8; 32] {
    let digest = Md5::new().chain_update(first).chain_update(second).finalize();
    std::array::from_fn(|index| {
        let byte = digest[index / 2];
        b"0123456789abcdef"[usize::from(if index % 2 == 0 { byte >> 4 } else { byte & 15 })]
    })
}
