use std::fs;
use std::sync::Mutex;

use tempfile::TempDir;

use super::*;

/// The text of the file `main`, or of the file that it names after an `@`.
struct Text {
    folder: TempDir,
    applied: Mutex<Vec<String>>,
    is_out_of_descriptors: bool,
}

impl Text {
    fn path(&self, name: &str) -> String {
        self.folder.path().join(name).display().to_string()
    }
}

impl Reload for Text {
    type Version = String;

    fn load(&self, stamps: &mut Stamps) -> Result<String, String> {
        let mut read = |name: &str| match stamps.read_again(&self.path(name)) {
            Ok(_) if self.is_out_of_descriptors => Err("too many open files".to_owned()),
            Ok(bytes) => Ok(String::from_utf8(bytes).unwrap()),
            Err(error) => Err(error.kind().to_string()),
        };
        let text = read("main")?;
        if text == "changes while it is read" {
            fs::write(self.path("main"), "finished").unwrap();
        }
        text.strip_prefix('@').map_or(Ok(text.clone()), read)
    }

    fn apply(&self, version: String) -> Result<(), String> {
        self.applied.lock().unwrap().push(version);
        Ok(())
    }
}

impl Watch<Text> {
    fn started() -> Self {
        let text =
            Text { folder: TempDir::new().unwrap(), applied: Mutex::default(), is_out_of_descriptors: false };
        let paths = ["main", "configuration"].map(|name| text.path(name));
        paths.iter().for_each(|path| fs::write(path, "1").unwrap());
        Self::new(text, Stamps::of(paths.iter().map(String::as_str)))
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.files.path(name), text).unwrap();
    }

    /// A letter for each look: `L` for loaded, `E` for an error, `.` for nothing.
    fn looks(&mut self, count: usize) -> String {
        (0..count).map(|_| self.look().map_or('.', |outcome| outcome.map_or('E', |_| 'L'))).collect()
    }

    fn applied(&self) -> Vec<String> {
        self.files.applied.lock().unwrap().clone()
    }
}

#[test]
fn a_file_is_loaded_once_it_has_stopped_changing() {
    let mut watch = Watch::started();
    assert_eq!(watch.looks(3), "...");
    for part in ["a ", "a lo", "a long"] {
        watch.write("main", part);
        assert_eq!(watch.looks(1), ".");
    }
    assert_eq!(watch.looks(3), "L..");
    watch.write("main", "changes while it is read");
    assert_eq!(watch.looks(5), "...L.");
    assert_eq!(watch.applied(), ["a long", "finished"]);
}

#[test]
fn an_emptied_file_gets_longer_to_be_filled() {
    let mut watch = Watch::started();
    watch.write("main", "");
    assert_eq!(watch.looks(12), "..........L.");
    watch.write("main", "now");
    assert_eq!(watch.looks(3), ".L.");
    assert_eq!(watch.applied(), ["", "now"]);
}

#[test]
fn what_a_reload_has_read_is_not_loaded_again() {
    let mut watch = Watch::started();
    watch.write("main", "changed");
    assert_eq!(watch.looks(1), ".");
    watch.start_over(Stamps::of([watch.files.path("main").as_str()]));
    assert_eq!(watch.looks(3), "...");
    watch.write("main", "changed again");
    assert_eq!(watch.looks(3), ".L.");
    assert_eq!(watch.applied(), ["changed again"]);
}

#[test]
fn an_included_file_is_watched_even_while_it_is_missing() {
    let mut watch = Watch::started();
    watch.write("main", "@other");
    assert_eq!(watch.looks(6), "..E...");
    watch.write("other", "included");
    assert_eq!(watch.looks(3), ".L.");
    fs::remove_file(watch.files.path("main")).unwrap();
    assert_eq!(watch.looks(4), ".E..");
    watch.write("main", "back");
    assert_eq!(watch.looks(3), ".L.");
    assert_eq!(watch.applied(), ["included", "back"]);
}

#[test]
fn a_file_that_was_read_only_at_the_start_causes_no_reload() {
    let mut watch = Watch::started();
    watch.write("configuration", "changed");
    assert_eq!(watch.looks(4), "....");
    assert_eq!(watch.applied(), [""; 0]);
}

#[test]
fn a_change_is_not_lost_to_a_failure_that_passes() {
    let mut watch = Watch::started();
    watch.files.is_out_of_descriptors = true;
    watch.write("main", "changed");
    assert_eq!(watch.looks(12), ".E..........");
    watch.files.is_out_of_descriptors = false;
    assert_eq!(watch.looks(12), "...L........");
    assert_eq!(watch.applied(), ["changed"]);
}
