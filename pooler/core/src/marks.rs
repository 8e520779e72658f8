//! Counts of rare situations, so that a test can prove that it reached the one it was written for.

macro_rules! marks {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Mark {
            $($(#[$doc])* $name,)*
        }

        impl Mark {
            pub const ALL: &[Mark] = &[$(Mark::$name,)*];
        }
    };
}

marks! {
    CancelWithUnknownKey,
    CancelOnOtherWorker,
    /// The client had left while its cancel was on the way.
    CancelForDepartedClient,
    /// The client held no server any more, or was owed nothing.
    CancelAfterRelease,
    CancelWhileQueued,
    CancelDuringReplay,
    CancelBehindCancel,
    /// The checkout ended while the cancel's own connection was being opened.
    CancelDroppedUnsent,
    /// The checkout ended after the cancel was sent and before the server confirmed it.
    ServerHeldForCancel,
    /// It would have moved to another worker, were its cancel not in flight.
    ServerWantedDuringCancel,
    CancelUnconfirmed,
    ServerMoved,
    ServerLostWhileOffered,
    /// A server arrived for a waiter who had left or been served in the meantime.
    ServerArrivedForNobody,
    ServerEvicted,
    ReplicationServerOpened,
    /// For settings that only a startup packet can make.
    VariantServerOpened,
    ServerExpired,
    ServerLostInUse,
    ServerCloseTimedOut,
    ConnectFailed,
    ConnectTimedOut,
    /// A server that was asked for protocol 3.2 refused or hung up, and is asked for 3.0.
    ProtocolFallback,
    WaiterTimedOut,
    /// The server that was meant for it came just afterwards.
    WaiterTimedOutAsServed,
    WaiterFailed,
    ClientLimitReached,
    SettingsReplayed,
    ReplayRefused,
    ReplayInterrupted,
    AbandonedTransactionRolledBack,
    AbandonedQueryCancelled,
    AbandonedPipelineSevered,
    TerminateBehindRequests,
    PipelineYielded,
    ReadingPaused,
    CopyFenced,
    /// Keys were derived, or LDAP or PAM was asked, on another thread.
    JobStarted,
    AnswerForDepartedLogin,
    UserLookedUp,
    /// A login came while the same question was open.
    InquiryShared,
    PasswordProven,
    ProofRemembered,
    PasswordRefetched,
    /// A connect was made again with TLS, or without.
    TlsSwitched,
    CancelOverTls,
    /// A client used a statement that its server lacked.
    StatementFetched,
    UnnamedStatementFetched,
    /// The statement's result had changed since its client prepared it.
    StatementOutdated,
    StatementEvicted,
    StatementTooLarge,
    /// A Parse or Close was skipped after an error.
    StatementChangeSkipped,
    /// A request depended on a Parse or Close of an earlier batch that was not confirmed yet.
    StatementChangeAwaited,
    /// For a `DEALLOCATE` or a duplicate Parse.
    StandInPrepared,
    /// The client's settings had changed since it prepared the statement.
    LiteralsReadAsAtParse,
    ParseAnsweredLocally,
    CancelDuringFetch,
    StartupValuesRestored,
    StateProbed,
    ProbeFailed,
    /// A cancel that was meant for the client's request hit it.
    ProbeCancelled,
    ClientPinned,
    PinEnded,
    PinRefused,
    ServerCleaned,
    MatchingServerPreferred,
    NotificationHeld,
    HubDenied,
    HubLost,
    CancelForwarded,
    LoanGranted,
    LoanRecalled,
    LoanLapsed,
    PeerLost,
    PeerRestarted,
    /// A reload changed the members or the limits of a fleet.
    PlanChanged,
    ServerChecked,
    ConnectQueryRun,
    /// For a reload, `RECONNECT` or DNS.
    StaleServerClosed,
    /// It was on its way between workers when it became so.
    StaleServerArrived,
    ServerClosedForPause,
    ConnectCalledOff,
    /// A limit had been lowered, or the minimum did not need it.
    ServerShed,
    ClientKilled,
    /// Its pool was gone, or by `server_fast_close`.
    ClientSentAway,
    ClientTimedOut,
    ClientOutlived,
    /// Between transactions, in its turn of a shutdown.
    ClientDrained,
    /// By `shutdown_timeout`.
    ClientCutOff,
    LoginHandedOver,
    ClientHandedOver,
    /// A client with its server.
    SessionHandedOver,
    ServerHandedOver,
    HubHandedOver,
    CancelPassedToProcess,
    InquiryPassedToProcess,
    /// A transaction that had stayed in an older process was about to pin its client.
    PlaceAskedOfProcess,
    /// A process was replaced while the one before it was still there.
    HandOverChained,
    /// It died, and the older process took charge again.
    SuccessorLost,
    /// It died with connections of its own.
    PredecessorLost,
    ParcelTakenBack,
    /// Its server's host was dropped before any of its bytes had left.
    WaiterQueuedAgain,
    TransactionCutOff,
    SessionOnDroppedHost,
    /// A server was lost with a request out.
    OutcomeUnknown,
    /// A new server had another role than its monitor had found.
    GreetingMisfit,
    MonitorTimedOut,
    /// It was looked up again, since its server fitted no pool.
    NameDoubted,
    /// A reload made a client's port lead to another pool.
    PortRetargeted,
    /// A server's host was dropped before the server had been handed over.
    DroppedInOlderProcess,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Marks([u64; Mark::ALL.len()]);

impl Default for Marks {
    fn default() -> Self {
        Self([0; Mark::ALL.len()])
    }
}

impl Marks {
    pub(crate) fn hit(&mut self, mark: Mark) {
        self.0[mark as usize] += 1;
    }

    pub fn count(&self, mark: Mark) -> u64 {
        self.0[mark as usize]
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, count)| *sum += count);
    }
}
