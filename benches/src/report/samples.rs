//! The median and spread of repeated measurements.

use std::fmt;

/// At least one value, in ascending order. Prints as `median (lowest to highest)`.
pub(crate) struct Samples(Vec<f64>);

impl Samples {
    pub(crate) fn new(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        assert!(!values.is_empty(), "there is always a run");
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub(crate) fn median(&self) -> f64 {
        f64::midpoint(self.0[(self.0.len() - 1) / 2], self.0[self.0.len() / 2])
    }

    pub(crate) fn lowest(&self) -> f64 {
        self.0[0]
    }

    pub(crate) fn highest(&self) -> f64 {
        self.0[self.0.len() - 1]
    }
}

impl fmt::Display for Samples {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let digits = f.precision().unwrap_or(0);
        write!(f, "{:.digits$} ({:.digits$} to {:.digits$})", self.median(), self.lowest(), self.highest())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_median_is_the_middle_value_or_between_the_middle_two() {
        assert_eq!(format!("{:.1}", Samples::new([9.0, 1.0, 2.0])), "2.0 (1.0 to 9.0)");
        assert_eq!(format!("{:.1}", Samples::new([9.0, 1.0, 3.0, 2.0])), "2.5 (1.0 to 9.0)");
        assert_eq!(format!("{}", Samples::new([4.0])), "4 (4 to 4)");
    }
}
