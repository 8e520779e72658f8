//! Repeated runs of several contenders on several cases.

use std::fmt::Display;

use crate::report::Samples;

/// Each round goes through every cell, and every other round backwards, so that a machine that drifts favours none.
pub(crate) struct Grid<T> {
    pub(crate) cases: Vec<String>,
    pub(crate) contenders: Vec<String>,
    /// For each case, the runs of each contender.
    cells: Vec<Vec<T>>,
}

impl<T> Grid<T> {
    pub(crate) fn take<Case: Display, Contender: Display>(
        rounds: u32,
        cases: &[Case],
        contenders: &[Contender],
        mut measure: impl FnMut(&Case, &Contender) -> T,
    ) -> Self {
        let mut cells: Vec<Vec<T>> = (0..cases.len() * contenders.len()).map(|_| Vec::new()).collect();
        let mut order: Vec<usize> = (0..cells.len()).collect();
        for round in 1..=rounds {
            for &cell in &order {
                let (case, contender) =
                    (&cases[cell / contenders.len()], &contenders[cell % contenders.len()]);
                eprintln!("  run {round} of {rounds}: {case}, {contender}");
                cells[cell].push(measure(case, contender));
            }
            order.reverse();
        }
        Self {
            cases: cases.iter().map(Case::to_string).collect(),
            contenders: contenders.iter().map(Contender::to_string).collect(),
            cells,
        }
    }

    pub(crate) fn figure(&self, title: &str, digits: usize, of_run: impl Fn(&T) -> f64) -> Figure {
        Figure {
            title: title.to_owned(),
            digits,
            cases: self.cases.clone(),
            contenders: self.contenders.clone(),
            cells: self.cells.iter().map(|runs| runs.iter().map(&of_run).collect()).collect(),
        }
    }
}

/// One number of each run.
pub(crate) struct Figure {
    pub(crate) title: String,
    pub(crate) digits: usize,
    pub(crate) cases: Vec<String>,
    pub(crate) contenders: Vec<String>,
    cells: Vec<Vec<f64>>,
}

impl Figure {
    pub(crate) fn samples(&self, case: &str, contender: &str) -> Samples {
        Samples::new(self.runs((case, contender)).expect("a cell of this figure").iter().copied())
    }

    /// Taken within each round. A cell is named by its case and contender, and may not have been measured.
    pub(crate) fn ratio(&self, over: (&str, &str), under: (&str, &str)) -> Option<Samples> {
        Some(Samples::new(self.runs(over)?.iter().zip(self.runs(under)?).map(|(over, under)| over / under)))
    }

    /// The first contender over `other`.
    pub(crate) fn against(&self, case: &str, other: &str) -> Option<Samples> {
        self.ratio((case, &self.contenders[0]), (case, other))
    }

    fn runs(&self, (case, contender): (&str, &str)) -> Option<&[f64]> {
        let row = self.cases.iter().position(|name| name == case)?;
        let column = self.contenders.iter().position(|name| name == contender)?;
        Some(&self.cells[row * self.contenders.len() + column])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rounds_go_both_ways_and_ratios_stay_within_a_round() {
        let mut turn = 0.0;
        let next = |_: &_, _: &_| {
            turn += 1.0;
            turn
        };
        let figure = Grid::take(2, &["x", "y"], &["a", "b"], next).figure("turn", 0, |&turn| turn);
        assert_eq!(figure.cells, [[1.0, 8.0], [2.0, 7.0], [3.0, 6.0], [4.0, 5.0]]);
        assert_eq!(format!("{:.3}", figure.against("y", "b").unwrap()), "0.975 (0.750 to 1.200)");
        assert!(figure.against("y", "absent").is_none());
    }
}
