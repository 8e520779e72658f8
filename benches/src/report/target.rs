//! What a ratio should be.

use std::fmt;

use super::Samples;

#[derive(Clone, Copy)]
pub(crate) enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    pub(super) fn verdict(self, ratio: &Samples) -> &'static str {
        let is_met_by = |ratio: f64| match self {
            Self::AtMost(most) => ratio <= most,
            Self::AtLeast(least) => ratio >= least,
        };
        match (is_met_by(ratio.median()), is_met_by(ratio.lowest()) == is_met_by(ratio.highest())) {
            (true, true) => "met",
            (true, false) => "met, but not in every run",
            (false, false) => "MISSED, but not in every run",
            (false, true) => "MISSED",
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::AtMost(most) => write!(f, "≤ {most:.2}"),
            Self::AtLeast(least) => write!(f, "≥ {least:.2}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_verdict_follows_the_median_and_admits_disagreement() {
        let judge = |ratios: [f64; 3]| Target::AtMost(1.0).verdict(&Samples::new(ratios));
        assert_eq!(judge([0.8, 1.0, 1.0]), "met");
        assert_eq!(judge([0.8, 1.0, 1.1]), "met, but not in every run");
        assert_eq!(judge([0.9, 1.01, 1.3]), "MISSED, but not in every run");
        assert_eq!(judge([1.1, 1.2, 1.3]), "MISSED");
    }

    #[test]
    fn a_throughput_must_reach_its_target() {
        let judge = |ratio: f64| Target::AtLeast(2.0).verdict(&Samples::new([ratio]));
        assert_eq!([judge(2.0), judge(1.9)], ["met", "MISSED"]);
    }
}
