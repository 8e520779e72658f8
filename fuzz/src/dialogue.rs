//! One client and its servers, played twice to see that it does not matter how one side's bytes are split.

use crate::rig::{Rig, Setup, Side, contains};
use crate::script::Step;

pub(crate) fn play(setup: Setup, side: Side, steps: &[Step<'_>]) {
    let setup = Setup { workers: 0, ..setup };
    let [whole, split] = [None, Some(side)].map(|split| {
        let mut rig = Rig::new(setup, split);
        steps.iter().for_each(|&step| rig.play(step));
        let transcripts = rig.transcripts();
        // Bytes behind an SSLRequest are refused only if they are in the same read.
        let may_differ = rig.depends_on_reads || contains(&transcripts[0], b"unencrypted data after");
        rig.wind_down();
        (!may_differ).then_some(transcripts)
    });
    if let (Some(whole), Some(split)) = (whole, split) {
        assert!(whole == split, "splitting changes\n{}into\n{}", show(&whole), show(&split));
    }
}

fn show(transcripts: &[Vec<u8>]) -> String {
    transcripts.iter().map(|bytes| format!("  {}\n", bytes.escape_ascii())).collect()
}
