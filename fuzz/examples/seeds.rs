//! Writes each target's seeds to a folder of its name, inside the folder given.

use std::path::PathBuf;
use std::{env, fs, io};

// Instrumented code calls into the fuzzer's runtime.
use libfuzzer_sys as _;
use pgshoal_fuzz::{
    auth_file, client_login, client_messages, config, console, handover, hba, node, peer, proxy, scram,
    server_messages, sql,
};

fn main() -> io::Result<()> {
    let corpus = PathBuf::from(env::args_os().nth(1).ok_or(io::Error::other("usage: seeds FOLDER"))?);
    for (target, seeds) in [
        ("auth_file", auth_file::seeds()),
        ("client_login", client_login::seeds()),
        ("client_messages", client_messages::seeds()),
        ("config", config::seeds()),
        ("console", console::seeds()),
        ("handover", handover::seeds()),
        ("hba", hba::seeds()),
        ("node", node::seeds()),
        ("peer", peer::seeds()),
        ("proxy", proxy::seeds()),
        ("scram", scram::seeds()),
        ("server_messages", server_messages::seeds()),
        ("sql", sql::seeds()),
    ] {
        let folder = corpus.join(target);
        fs::create_dir_all(&folder)?;
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(folder.join(format!("seed-{number}")), seed)?;
        }
    }
    Ok(())
}
