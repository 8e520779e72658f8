//! Prints the results as Markdown, and keeps them in a folder with their charts.

mod chart;
mod samples;
mod target;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};

pub(crate) use samples::Samples;
pub(crate) use target::Target;

use crate::grid::Figure;

pub(crate) struct Report {
    folder: PathBuf,
    file: File,
    verdicts: Vec<Vec<String>>,
    /// False when the run is not of the kind that the targets are stated for.
    pub(crate) judges: bool,
}

impl Report {
    pub(crate) fn create(folder: &Path) -> Result<Self, String> {
        let file = fs::create_dir_all(folder).and_then(|()| File::create(folder.join("report.md")));
        let file = file.map_err(|error| format!("cannot write in {}: {error}", folder.display()))?;
        Ok(Self { folder: folder.to_owned(), file, verdicts: Vec::new(), judges: true })
    }

    /// Written at once, so that a run that is cut short leaves what it had.
    pub(crate) fn text(&mut self, paragraph: &str) {
        println!("{paragraph}\n");
        writeln!(self.file, "{paragraph}\n").expect("write the report");
    }

    pub(crate) fn heading(&mut self, title: &str) {
        self.text(&format!("## {title}"));
    }

    pub(crate) fn table(&mut self, figure: &Figure) {
        let head = [&figure.title].into_iter().chain(&figure.contenders).cloned().collect();
        let row = |case: &String| {
            let cell = |contender: &String| format!("{:.*}", figure.digits, figure.samples(case, contender));
            [case.clone()].into_iter().chain(figure.contenders.iter().map(cell)).collect()
        };
        self.text(&markdown(&[head].into_iter().chain(figure.cases.iter().map(row)).collect::<Vec<_>>()));
    }

    pub(crate) fn table_and_chart(&mut self, figure: &Figure, name: &str) {
        self.table(figure);
        chart::draw(figure, &self.folder.join(format!("{name}.svg"))).expect("draw a chart");
        self.text(&format!("![{}]({name}.svg)", figure.title));
    }

    /// Without a ratio, one of its two sides was not measured.
    pub(crate) fn judge(&mut self, what: &str, ratio: Option<Samples>, target: Target) {
        let Some(ratio) = ratio else { return };
        let verdict = if self.judges { target.verdict(&ratio) } else { "not judged with these options" };
        self.verdicts.push(vec![
            what.to_owned(),
            target.to_string(),
            format!("{ratio:.2}"),
            verdict.to_owned(),
        ]);
    }

    pub(crate) fn finish(mut self) {
        if !self.verdicts.is_empty() {
            self.heading("Targets");
            self.verdicts.insert(0, ["Ratio", "Target", "Measured", "Verdict"].map(str::to_owned).into());
            self.text(&markdown(&self.verdicts));
        }
        eprintln!("The report and its charts are in {}", self.folder.display());
    }
}

fn markdown(rows: &[Vec<String>]) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max);
    let line = |row: &Vec<String>| {
        let cells = row.iter().enumerate().map(|(column, cell)| format!("| {cell:<0$} ", width(column)));
        cells.collect::<String>() + "|"
    };
    let mut lines: Vec<String> = rows.iter().map(line).collect();
    lines.insert(1, line(&(0..rows[0].len()).map(|column| "-".repeat(width(column))).collect()));
    lines.join("\n")
}
