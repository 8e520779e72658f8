//! Further ports.

use pgshoal_tests::{Address, Login, Signal, Site, wait_until};

use crate::support::{BACKEND_PID, Rig, enqueue, superuser};

#[test]
fn a_further_port_has_its_own_mode_and_shares_the_pool_the_cancels_and_the_console() {
    let further = Site::reserve();
    let (port, name) = (further.port().to_string(), format!(".s.PGSQL.{}", further.port()));
    let mut rig =
        Rig::start(|pooler| pooler.set("admin_users", "postgres").entry("ports", &port, "pool_mode=session"));
    let socket = rig.pooler.site().dir().join(name);
    let mut admin = Login::new("postgres", "pgbouncer").connect(&further.address());
    let ports = admin.run("show ports").rows();
    assert_eq!(
        (ports.len(), &ports[0][0], &ports[1][..2]),
        (2, &rig.pooler.port().to_string(), &[port.clone(), "session".into()][..])
    );

    let mut ordinary = rig.connect();
    let pid = ordinary.value(BACKEND_PID);
    for address in [further.address(), Address::Unix(socket.clone())] {
        let mut session = superuser().connect(&address);
        assert_eq!(session.value(BACKEND_PID), pid);
        // The pool has one server, which the session keeps.
        enqueue(&mut ordinary, BACKEND_PID);
        let mut ports_in = |state: &str| {
            let rows = admin.run("show clients").rows().into_iter();
            rows.filter(|row| row[4] == state).map(|row| row[8].clone()).collect::<Vec<_>>()
        };
        wait_until("the other port's client waits", || {
            ports_in("waiting") == [rig.pooler.port().to_string()]
        });
        assert_eq!(ports_in("active"), [&*port]);
        rig.block(&mut session);
        session.key().cancel(&rig.pooler.address());
        assert_eq!(session.read_reply().error_code(), "57014");
        rig.open_gate();
        session.terminate();
        assert_eq!(ordinary.read_reply().value(), pid);
    }
    rig.block(&mut ordinary);
    ordinary.key().cancel(&further.address());
    assert_eq!(ordinary.read_reply().error_code(), "57014");

    rig.pooler.signal(Signal::INT);
    assert!(rig.pooler.wait_for_exit().success() && !socket.exists());
}
