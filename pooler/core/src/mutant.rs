//! Real bugs that the simulator must be able to find. Without the `mutants` feature, `planted!` is `false` and
//! nothing else of this exists.

#[cfg(all(feature = "mutants", not(debug_assertions)))]
compile_error!("release builds must not contain the switch that plants bugs");

#[cfg(not(feature = "mutants"))]
macro_rules! planted {
    ($name:ident) => {
        false
    };
}

#[cfg(feature = "mutants")]
macro_rules! planted {
    ($name:ident) => {
        $crate::mutant::Mutant::$name.is_planted()
    };
}

pub(crate) use planted;
#[cfg(feature = "mutants")]
pub use switch::Mutant;

#[cfg(feature = "mutants")]
mod switch {
    use std::cell::Cell;

    macro_rules! mutants {
        ($($name:ident breaks $promise:literal,)*) => {
            #[derive(Debug, Clone, Copy, PartialEq, Eq)]
            pub enum Mutant {
                $($name,)*
            }

            impl Mutant {
                pub const ALL: &[Mutant] = &[$(Mutant::$name,)*];

                /// The promise whose checker must catch it.
                pub fn promise(self) -> u8 {
                    match self {
                        $(Mutant::$name => $promise,)*
                    }
                }
            }
        };
    }

    mutants! {
        ReleaseDuringCancel breaks 1,
        IgnoreCancelSecret breaks 1,
        CloseCancelEarly breaks 1,
        IgnoreQueuedCancel breaks 1,
        FreePermitBeforeEof breaks 2,
        GrantPermitTwice breaks 2,
        AdmitOneTooMany breaks 2,
        LeakClientSlot breaks 2,
        GiveVariantsTheirOwnSize breaks 2,
        NeverEvictStatements breaks 2,
        RoundSharesUp breaks 2,
        RecallWithoutWaiting breaks 2,
        LendTheFloor breaks 2,
        LendWhatIsOpen breaks 2,
        HandBackWhatIsOpen breaks 2,
        ForgetLoansAtStart breaks 2,
        UseLapsedLoan breaks 2,
        ReclaimEarly breaks 2,
        GrowBeforePeersShrink breaks 2,
        IgnorePlansOfPeers breaks 2,
        AcknowledgeBeforeShrinking breaks 2,
        NeverReclaim breaks 3,
        NeverTakeTurns breaks 3,
        ForwardToAnyPeer breaks 1,
        ForwardWithoutCounting breaks 7,
        OpenWhilePaused breaks 2,
        ConfirmPauseEarly breaks 2,
        UseReserveAtOnce breaks 2,
        KeepServersAboveLimit breaks 2,
        IgnoreServerLimit breaks 2,
        KeepServersOfOldTarget breaks 5,
        AdoptStaleServer breaks 5,
        IgnoreTenure breaks 3,
        TimeQueriesAsIdle breaks 7,
        IgnoreClientBytes breaks 2,
        LoseWakeUp breaks 3,
        ServeNewestFirst breaks 3,
        IgnoreOtherWorkers breaks 3,
        NeverRetryConnect breaks 3,
        NeverAnswerLocally breaks 3,
        ReleaseAtFirstReady breaks 4,
        SyncAbandonedBatch breaks 4,
        DrainAbandonedPipeline breaks 4,
        RunBehindCancelledBegin breaks 4,
        ForwardFenceReplies breaks 4,
        SkipReset breaks 5,
        SkipReplay breaks 5,
        SkipRollback breaks 5,
        SkipProbe breaks 5,
        ForgetRole breaks 5,
        NeverPin breaks 5,
        ReleaseAfterFailedProbe breaks 5,
        SkipCleaning breaks 5,
        KeepRolledBackListen breaks 5,
        KeepPooledServerListening breaks 5,
        NotifyInsideTransaction breaks 5,
        ReadyAheadOfNotifications breaks 5,
        KeepListenersOfLostHub breaks 5,
        IgnorePinLimit breaks 2,
        SharePoolBetweenVariants breaks 5,
        LeakNotifications breaks 5,
        KeepSkippedParse breaks 5,
        TrustUnconfirmedParse breaks 5,
        IgnoreChangedShape breaks 5,
        KeepDeallocatedStatements breaks 5,
        InferTypesAgain breaks 5,
        ReadLiteralsAgain breaks 5,
        BindStrangersUnnamed breaks 5,
        ShareAcrossSettings breaks 5,
        SkipRestore breaks 5,
        RunBehindReset breaks 5,
        SharePoolBetweenUsers breaks 6,
        AcceptAnyPassword breaks 6,
        AcceptSecondStartup breaks 6,
        KeepPlaintextBehindSslRequest breaks 6,
        IgnoreSslMode breaks 6,
        IgnoreCertificateName breaks 6,
        TrustAnyProxy breaks 6,
        AdmitWhenUnavailable breaks 6,
        ShareLookupBetweenUsers breaks 6,
        ShareEarlierLookup breaks 6,
        RememberProofForAnyPassword breaks 6,
        ProveWithoutChallenge breaks 6,
        DropRequiredServerTls breaks 6,
        IgnoreGeneration breaks 7,
        NoBackPressure breaks 7,
        TrustMessageLength breaks 7,
        PartInsideTransaction breaks 7,
        CancelOnlyHere breaks 1,
        ForgetLimitsOfOlder breaks 2,
        ForgetPinsOfOlder breaks 2,
        ForgetPauseOfOlder breaks 2,
        ConfirmWithoutOlder breaks 2,
        NeverEndHandOver breaks 2,
        DropWaitingRequest breaks 3,
        InheritServersOfOldTarget breaks 5,
        LeaveIdleClientsBehind breaks 7,
        FollowOlderTimeline breaks 5,
        SpareServersOfOlder breaks 3,
        WriteToEitherPrimary breaks 5,
        TakeUnknownLagForZero breaks 5,
        KeepServersOfDroppedHost breaks 5,
        SkipGreetingCheck breaks 5,
        CountDroppedHostAgainstPool breaks 3,
        NeverTakeStandbyBack breaks 5,
        DenyLostCommit breaks 4,
    }

    thread_local! {
        static PLANTED: Cell<Option<Mutant>> = const { Cell::new(None) };
    }

    impl Mutant {
        /// In this thread, and in place of the last one.
        pub fn plant(self) {
            PLANTED.set(Some(self));
        }

        /// It does no harm on a single node.
        pub fn needs_fleet(self) -> bool {
            (Self::RoundSharesUp as u8..=Self::ForwardWithoutCounting as u8).contains(&(self as u8))
        }

        /// It does no harm unless hosts are watched.
        pub fn needs_failover(self) -> bool {
            (Self::FollowOlderTimeline as u8..=Self::DenyLostCommit as u8).contains(&(self as u8))
        }

        pub(crate) fn is_planted(self) -> bool {
            PLANTED.get() == Some(self)
        }
    }
}
