//! The floor: it copies bytes between each client and a server connection of its own, and reads none of them.

use std::io::Write;
use std::net::{IpAddr, SocketAddr, TcpStream};

use super::poller::{LISTENER, Poller, accept, without_delay};

pub(super) fn serve(listen: IpAddr, server: SocketAddr) {
    let mut poller = Poller::new();
    let listener = poller.listen(listen);
    // A client is at an even index, with its server behind it.
    let mut sockets: Vec<TcpStream> = Vec::new();
    loop {
        match poller.next() {
            LISTENER => {
                while let Some(client) = accept(&listener) {
                    for socket in
                        [client, without_delay(TcpStream::connect(server).expect("reach the server"))]
                    {
                        poller.add(&socket, sockets.len());
                        sockets.push(socket);
                    }
                }
            }
            // It lives for one run, so what has ended is left open.
            token => _ = poller.drain(&sockets[token], |bytes| _ = (&sockets[token ^ 1]).write_all(bytes)),
        }
    }
}
