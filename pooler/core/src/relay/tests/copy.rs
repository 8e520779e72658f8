//! COPY, during which the server ignores Sync, and the fence that tells how many it ignored.

use super::play;

#[test]
fn a_copy_holds_its_server_until_ready() {
    play(">Q <G >ddc <CZ free");
    play(">Q <HddcCZ free");
    play(">PBES <12HddcCZ free");
    play(">Q <G >df <EZ free");
}

#[test]
fn one_query_may_start_several_copies() {
    play(">Q <G >dc <CG >dc <CHdcCZ free");
    play(">Qdcdc <GCGCZ free");
}

#[test]
fn sync_and_flush_inside_a_copy_get_no_reply() {
    play(">Q <G >dSHSdc <CZ free");
    play(">PBEH <12G >dcS <CZ free");
}

#[test]
fn two_syncs_around_a_successful_copy_get_one_ready() {
    play(">PBES <12G >ddcS+CS <CZ[3Z] free");
    play(">Q <Cz >PBES <12G >dcS+CS <Cz[3z] >Q <CZ free");
}

#[test]
fn a_fence_tells_one_ready_from_two() {
    // A bad row, and a failure before any input was read.
    play(">PBES <12G >dcS+CS <EZ[3Z] free");
    play(">PBES <12G >dcS+CS <EZZ[3Z] free");
    play(">PBES <12G >dfS+CS >Q <EZ[3Z] <CZ free");
}

#[test]
fn a_fence_is_harmless_if_no_copy_began() {
    play(">PBESdcS+CS <EZZ[3Z] free");
    play(">PBESdcS+CS <12CZZ[3Z] free");
}

#[test]
fn an_error_in_mid_copy_is_in_doubt_until_the_next_sync() {
    play(">PBES <12G >d <E >[dc]S+CS <Z[3Z] free");
    play(">PBES <12G >d <E >[dc]S+CS <ZZ[3Z] free");
    play(">PBES <12G >dc <E >S+CS <Z[3Z] free");
}

#[test]
fn doubt_ends_when_every_sync_has_been_answered() {
    play(">PBES <12GEZ free >[dc]S <Z free");
    play(">PBESS <12GEZZ free");
    play(">PBESS <12GEZ >S+CS <Z[3Z] free");
}

#[test]
fn a_failed_copy_with_no_sync_inside_needs_no_fence() {
    play(">PBEH <12G >d <E >[dc]S <Z free");
    play(">PBEH <12G >dcS <EZ free");
}

#[test]
fn a_request_ahead_of_the_fence_keeps_the_server_from_everyone_else() {
    for script in [">PBES <12GE >QS <ZCZZ", ">PBES <12G >dcPBES <EZ", ">Q <G >dS <EZZ"] {
        let talk = play(script).play(">PBESQ <12CZCZ");
        assert!(talk.relay.is_owed(), "a cancel must still go through after {script:?}");
        assert_eq!(talk.abandon(), crate::relay::Backlog::Pipeline, "after {script:?}");
    }
}

#[test]
fn the_tail_of_a_failed_copy_is_dropped_and_owed_nothing() {
    play(">Q <G >d <EZ free >[ddc] >Q <CZ free");
    play(">Q <G >d <E >dc <Z free");
    play(">Q <Cz >Q <G >d <E! >[df] >Q <CZ free");
    play(">Qdc >Qdc <GEZ <GCZ free");
}

#[test]
fn a_replication_stream_runs_until_the_client_ends_it() {
    assert!(!play(">Q <Wdd >d").relay.awaits_ready());
    play(">Q <Wdd >dc <dcCCZ free");
    play(">Q <Wdc >c <TDCCZ free");
    play(">Q <WdEZ free >[dc]");
}

#[test]
fn a_copy_that_waits_for_data_will_not_finish_by_itself() {
    assert!(!play(">PBES <12G >d").relay.awaits_ready());
    assert!(!play(">Q <G >d").relay.awaits_ready());
    assert!(play(">Q <G >dc").relay.awaits_ready());
}
