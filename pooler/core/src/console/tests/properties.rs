//! What holds for any text and any order of messages.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;

const TEXTS: [&str; 9] = [
    "",
    "SHOW CLIENTS",
    "SHOW CHECKOUTS",
    "SHOW STATE",
    "SHOW HELP",
    "SET verbose=1",
    "KILL",
    "DISABLE",
    "nonsense",
];

fn message() -> impl Strategy<Value = Vec<u8>> {
    let name = || select(&["", "a"][..]);
    (0..11, name(), name(), select(&TEXTS[..]), 0..3u16).prop_map(|(kind, name, other, text, number)| {
        let mut bytes = vec![];
        let out = &mut bytes;
        match kind {
            0 | 1 => parse(out, name, text),
            2 | 3 => bind(out, name, other, &vec![1; number.into()]),
            4 | 5 => execute(out, name, number.into()),
            6 if number == 0 => encode::describe_statement(out, name.as_bytes()),
            6 => describe_portal(out, name),
            7 if number == 0 => encode::close_statement(out, name.as_bytes()),
            7 => encode::close_portal(out, name.as_bytes()),
            8 => encode::query(out, text),
            _ => encode::sync(out),
        }
        bytes
    })
}

fn desk(rank: Rank) -> Desk {
    Desk { rank: Some(rank), sockets: (1..=3).map(client).collect(), ..Desk::new() }
}

proptest! {
    #[test]
    fn splitting_changes_nothing_and_a_sync_recovers(script in vec(message(), 0..40), piece in 1..20usize) {
        let (mut whole, mut split, bytes) = (desk(Rank::Admin), desk(Rank::Admin), script.concat());
        whole.feed(&bytes);
        bytes.chunks(piece).for_each(|piece| split.feed(piece));
        prop_assert_eq!((&whole.out, &whole.commands), (&split.out, &split.commands));
        whole.say(encode::sync);
        prop_assert_eq!(whole.rows("STATE"), ["active|yes", "paused|no"]);
    }

    #[test]
    fn no_damage_gives_a_stats_user_a_command(script in vec(message(), 1..20), place: usize, byte: u8) {
        let (mut desk, mut bytes) = (desk(Rank::Stats), script.concat());
        let place = place % bytes.len();
        bytes[place] = byte;
        desk.say(|out| out.extend(bytes));
        prop_assert_eq!(desk.commands, []);
    }

    #[test]
    fn any_text_gets_one_verdict(text in "(set|kill|show|SET k)?[ ;'\"=*/a-zé\n-]{0,12}") {
        let lines = Desk::new().query(&text);
        prop_assert_eq!(lines.iter().filter(|line| line.starts_with(['C', 'E', 'I'])).count(), 1);
    }

    #[test]
    fn quotes_carry_any_name_and_value(text in "[^\0]{0,20}") {
        let mut desk = Desk::new();
        desk.query(&format!("DISABLE \"{}\"", text.replace('"', "\"\"")));
        desk.query(&format!("SET k = '{}'", text.replace('\'', "''")));
        let set = Command::Set { key: "k".into(), value: text.clone().into() };
        prop_assert_eq!(desk.commands, [Command::Disable(text), set]);
    }
}
