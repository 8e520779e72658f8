mod link;

use std::time::Duration;

use super::Facts;
use crate::os::Kind;

#[test]
fn the_labels_of_the_first_version_are_read_for_good() {
    let watchdog_timeout = Some(Duration::from_secs(30));
    let facts = Facts { is_service: true, watchdog_timeout, descriptors: 120, descriptors_lacking: 7 };
    for (kind, name) in [(Kind::Own, "own"), (Kind::Activated, "systemd"), (Kind::Metrics, "metrics")] {
        let label = format!("{name} service=1 watchdog_usec=30000000 descriptors=120 lacking=7");
        assert_eq!(Facts::read(&label), Ok((kind, facts)));
        assert_eq!(Facts::read(&facts.label(kind)), Ok((kind, facts)));
    }
    assert_eq!(Facts::read("own later=word watchdog_usec=0"), Ok((Kind::Own, Facts::default())));
    assert!(Facts::read("quic").unwrap_err().contains("unknown kind"));
}
