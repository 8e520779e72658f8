//! Keeps the manual page and the completions in `pooler/packaging/generated` equal to the command line.
//! They are stored so that packaging needs only a binary.

use std::{env, fs};

use clap::CommandFactory;
use clap_complete::Shell;
use clap_mangen::Man;

use super::Arguments;

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../packaging");

fn manual_page() -> std::io::Result<Vec<u8>> {
    let prose = fs::read_to_string(format!("{PACKAGING}/manual-sections.roff"))?;
    let (before, after) = prose.split_once(".SH OPTIONS\n").expect("a place for the options");
    let man = Man::new(Arguments::command());
    let mut page = b".TH PGSHOAL 1 \"\" pgshoal\n".to_vec();
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    page.extend(before.bytes());
    man.render_options_section(&mut page)?;
    page.extend(after.bytes());
    Ok(page)
}

fn completions(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "pgshoal", &mut script);
    script
}

#[test]
fn the_manual_page_and_the_completions_match_the_command_line() {
    for (name, content) in [
        ("pgshoal.1", manual_page().unwrap()),
        ("pgshoal.bash", completions(Shell::Bash)),
        ("pgshoal.fish", completions(Shell::Fish)),
        ("_pgshoal", completions(Shell::Zsh)),
    ] {
        let path = format!("{PACKAGING}/generated/{name}");
        if env::var_os("UPDATE_DOCS").is_some() {
            fs::write(&path, &content).unwrap();
        }
        assert!(fs::read(&path).unwrap() == content, "{name}: run `UPDATE_DOCS=1 scripts/test --lib manual`");
    }
}
