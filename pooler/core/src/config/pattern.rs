//! The part of PostgreSQL's regular expressions that a linear-time engine reads in the same way.
//!
//! PostgreSQL matches names before it knows an encoding: byte by byte, in the C locale. So each byte of a
//! pattern and of a name becomes one character here.

use regex_lite::{Regex, RegexBuilder};

const COMPILED_BYTES_MAX: usize = 256 << 10;
/// PostgreSQL's bound on `{m,n}`.
const REPEATS_MAX: u32 = 255;
const CLASSES: [&str; 12] = [
    "alnum", "alpha", "ascii", "blank", "digit", "graph", "lower", "print", "space", "upper", "word",
    "xdigit",
];

#[derive(Debug, Clone)]
pub(super) struct Pattern {
    source: String,
    regex: Regex,
}

/// Why the first group cannot be used, if it cannot.
type GroupCheck = Result<(), &'static str>;

impl Pattern {
    pub(super) fn new(source: &str) -> Result<Self, String> {
        Self::compile(source).map(|(pattern, _)| pattern)
    }

    /// For a pattern whose [`first_group`](Self::first_group) is wanted.
    pub(super) fn capturing(source: &str) -> Result<Self, String> {
        let (pattern, group) = Self::compile(source)?;
        group.map(|()| pattern).map_err(refusal)
    }

    fn compile(source: &str) -> Result<(Self, GroupCheck), String> {
        let (ignores_case, body) = source.strip_prefix("(?i)").map_or((false, source), |body| (true, body));
        let translation = Translation::of(body).map_err(refusal)?;
        let regex = RegexBuilder::new(&translation.text)
            .case_insensitive(ignores_case)
            .dot_matches_new_line(true)
            .size_limit(COMPILED_BYTES_MAX)
            .build()
            .map_err(|error| refusal(&error.to_string()))?;
        Ok((Self { source: source.to_owned(), regex }, translation.check_group()))
    }

    pub(super) fn matches(&self, name: &str) -> bool {
        self.regex.is_match(&widen(name))
    }

    /// `None` as well if the group cuts a character in two: no user has such a name.
    pub(super) fn first_group(&self, name: &str) -> Option<String> {
        let name = widen(name);
        let group = self.regex.captures(&name)?.get(1)?;
        String::from_utf8(group.as_str().chars().map(|byte| byte as u8).collect()).ok()
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Eq for Pattern {}

fn refusal(problem: &str) -> String {
    format!("regular expression: {problem}")
}

fn widen(text: &str) -> String {
    text.bytes().map(char::from).collect()
}

/// How much choice a part of a pattern has in what it matches.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Freedom {
    #[default]
    FixedLength,
    /// Greedy repeats of single characters.
    Runs,
    Any,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Last {
    #[default]
    Unrepeatable,
    End,
    Character,
    Group,
    FirstGroup,
}

#[derive(Default)]
struct Translation<'a> {
    rest: &'a [u8],
    text: String,
    last: Last,
    depth: usize,
    /// Before, inside and after the first group; `part` is where we are.
    freedom: [Freedom; 3],
    part: usize,
    /// The first group is nested, repeated or one of several alternatives.
    may_skip_group: bool,
}

impl<'a> Translation<'a> {
    fn of(pattern: &'a str) -> Result<Self, &'static str> {
        let mut this = Self { rest: pattern.as_bytes(), ..Self::default() };
        while let Some(&byte) = this.rest.split_off_first() {
            this.last = match byte {
                b'(' => this.open_group()?,
                b')' => this.close_group()?,
                b'[' => this.bracket()?,
                b'*' | b'+' | b'?' => this.repeat(&char::from(byte).to_string(), Freedom::Runs)?,
                b'{' if this.rest.first().is_some_and(u8::is_ascii_digit) => this.bounds()?,
                b'|' => {
                    this.may_skip_group |= this.depth == 0;
                    this.loosen(Freedom::Any);
                    this.emit("|", Last::Unrepeatable)
                }
                b'^' => this.emit("^", Last::Unrepeatable),
                b'$' => this.emit("$", Last::End),
                b'.' => this.emit(".", Last::Character),
                _ => this.character(byte).map(|_| Last::Character)?,
            };
        }
        Ok(this)
    }

    /// PostgreSQL prefers the longest match of each part, and our engine the first that it finds. They agree
    /// on runs of single characters, and wherever the anchors leave no choice.
    fn check_group(&self) -> GroupCheck {
        let [before, inside, after] = self.freedom;
        let reaches_end = self.last == Last::End;
        let is_longest = before.max(inside) <= Freedom::Runs && (after <= Freedom::Runs || reaches_end);
        let is_pinned =
            before.max(after) == Freedom::FixedLength && self.text.starts_with('^') && reaches_end;
        match self.part {
            0 => Err(r"\1 needs a group in parentheses"),
            _ if (is_longest || is_pinned) && !self.may_skip_group => Ok(()),
            _ => {
                Err("PostgreSQL might choose another text for \\1; anchor the expression with ^ and $, and \
                      write a line for each alternative")
            }
        }
    }

    fn emit(&mut self, text: &str, last: Last) -> Last {
        self.text.push_str(text);
        last
    }

    fn skip(&mut self, expected: &str) -> bool {
        self.rest.strip_prefix(expected.as_bytes()).map(|rest| self.rest = rest).is_some()
    }

    fn take_until(&mut self, end: &str) -> Option<&'a str> {
        let length = memchr::memmem::find(self.rest, end.as_bytes())?;
        let taken = self.rest.split_off(..length + end.len())?;
        str::from_utf8(&taken[..length]).ok()
    }

    fn loosen(&mut self, freedom: Freedom) {
        self.freedom[self.part] = self.freedom[self.part].max(freedom);
    }

    fn open_group(&mut self) -> Result<Last, &'static str> {
        let captures = !self.skip("?:");
        if captures && self.skip("?") {
            return Err("of the (? forms, only (?: and a leading (?i) are supported");
        }
        self.depth += 1;
        if captures && self.part == 0 {
            self.part = 1;
            self.may_skip_group |= self.depth > 1;
            return Ok(self.emit("(", Last::Unrepeatable));
        }
        Ok(self.emit("(?:", Last::Unrepeatable))
    }

    fn close_group(&mut self) -> Result<Last, &'static str> {
        self.depth = self.depth.checked_sub(1).ok_or("a ) has no (")?;
        if self.part == 1 && self.depth == 0 {
            self.part = 2;
            return Ok(self.emit(")", Last::FirstGroup));
        }
        Ok(self.emit(")", Last::Group))
    }

    fn bounds(&mut self) -> Result<Last, &'static str> {
        const EXPECTED: &str = "expected {m}, {m,} or {m,n}, with m <= n <= 255";
        let count = |digits: &str| {
            let is_plain = digits.bytes().all(|byte| byte.is_ascii_digit());
            digits.parse::<u32>().ok().filter(|&count| is_plain && count <= REPEATS_MAX).ok_or(EXPECTED)
        };
        let bounds = self.take_until("}").ok_or(EXPECTED)?;
        let (bounds, freedom) = match bounds.split_once(',') {
            None => (format!("{{{}}}", count(bounds)?), Freedom::FixedLength),
            Some((least, "")) => (format!("{{{},}}", count(least)?), Freedom::Runs),
            Some((least, most)) => (format!("{{{},{}}}", count(least)?, count(most)?), Freedom::Runs),
        };
        self.repeat(&bounds, freedom)
    }

    fn repeat(&mut self, operator: &str, freedom: Freedom) -> Result<Last, &'static str> {
        match self.last {
            Last::Unrepeatable | Last::End => return Err("a quantifier has nothing to repeat"),
            Last::Character => self.loosen(freedom),
            Last::Group => self.loosen(Freedom::Any),
            Last::FirstGroup => self.may_skip_group = true,
        }
        self.text.push_str(operator);
        // Laziness changes no verdict, only the groups, and those are not used where it could.
        if self.skip("?") {
            self.loosen(Freedom::Any);
        }
        Ok(Last::Unrepeatable)
    }

    /// Translates a literal or an escape. `Some` if it stands for one byte.
    fn character(&mut self, first: u8) -> Result<Option<u8>, &'static str> {
        let byte = match first {
            b'\\' => match *self.rest.split_off_first().ok_or("a backslash ends it")? {
                class @ (b'd' | b's' | b'w' | b'D' | b'S' | b'W') => {
                    self.text.extend(['\\', char::from(class)]);
                    return Ok(None);
                }
                byte if byte.is_ascii_alphanumeric() => {
                    return Err(r"of the escapes, only \d \s \w \D \S \W and punctuation are supported");
                }
                byte => byte,
            },
            byte => byte,
        };
        self.text.push_str(&format!(r"\x{byte:02x}"));
        Ok(Some(byte))
    }

    fn bracket(&mut self) -> Result<Last, &'static str> {
        let opening = if self.skip("^") { "[^" } else { "[" };
        self.text.push_str(opening);
        loop {
            let start = self.member()?;
            if !self.rest.starts_with(b"-]") && self.skip("-") {
                self.text.push('-');
                let is_range = start.zip(self.member()?).is_some_and(|(start, end)| start <= end);
                if !is_range || (self.rest.starts_with(b"-") && !self.rest.starts_with(b"-]")) {
                    return Err("a range in brackets is not valid");
                }
            }
            if self.skip("]") {
                return Ok(self.emit("]", Last::Character));
            }
        }
    }

    fn member(&mut self) -> Result<Option<u8>, &'static str> {
        if self.skip("[.") || self.skip("[=") {
            return Err("[. and [= are not supported");
        }
        if self.skip("[:") {
            let class = self.take_until(":]").filter(|class| CLASSES.contains(class));
            self.text.push_str(&format!("[:{}:]", class.ok_or("this [:class:] is not supported")?));
            return Ok(None);
        }
        let first = *self.rest.split_off_first().ok_or("a [ has no ]")?;
        self.character(first)
    }
}
