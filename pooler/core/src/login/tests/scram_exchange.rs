//! The messages of SCRAM, right and wrong.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::login::scram::{Challenger, Prover};

// The example of RFC 7677, section 3.
const CLIENT_NONCE: &str = "rOprNGfwEbeRWgbNEkqO";
const SERVER_NONCE: &str = "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
const CLIENT_FIRST: &str = "n,,n=user,r=rOprNGfwEbeRWgbNEkqO";
const SERVER_FIRST: &str =
    "r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096";
const CLIENT_FINAL: &str = "c=biws,r=rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0,\
                            p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=";
const SERVER_FINAL: &str = "v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4=";

fn salt() -> Vec<u8> {
    BASE64_STANDARD.decode("W22ZaJ0SNY7soEsUEjb6gQ==").unwrap()
}

fn challenge(client_first: &str) -> Result<(Challenger, String), ErrorResponse> {
    Challenger::start(client_first.as_bytes(), Binding::Impossible, &salt(), 4096, SERVER_NONCE)
}

/// A door that has offered SCRAM to `user`.
fn offering(mut door: Door, user: &str) -> Door {
    door.feed(&startup(&[("user", user)])).unwrap();
    assert_eq!(door.request(), (10, b"SCRAM-SHA-256\0\0".to_vec()));
    door
}

fn scram_door() -> Door {
    offering(Door::new(AuthType::ScramSha256, Some(verifier_of(PASSWORD))), USER)
}

#[test]
fn the_rfc_example_as_server() {
    let (challenger, server_first) = challenge(CLIENT_FIRST).unwrap();
    assert_eq!(server_first, SERVER_FIRST);
    let verifier = KeySet::derive(b"pencil", &salt(), 4096).verifier;
    let (_, server_final) = challenger.finish(CLIENT_FINAL.as_bytes()).unwrap().verify(&verifier).unwrap();
    assert_eq!(server_final, SERVER_FINAL);
}

#[test]
fn the_rfc_example_as_client() {
    let (prover, client_first) = Prover::start("user", CLIENT_NONCE.into(), Binding::Impossible);
    assert_eq!(client_first, CLIENT_FIRST.as_bytes());
    let challenge = prover.read(SERVER_FIRST.as_bytes()).unwrap();
    let keys = KeySet::derive(b"pencil", &challenge.salt, challenge.iterations);
    let (signature, client_final) = challenge.answer(&keys);
    assert_eq!(client_final, CLIENT_FINAL);
    signature.verify(SERVER_FINAL.as_bytes()).unwrap();
}

#[test]
fn a_bad_first_message_of_a_client_is_refused() {
    let refusal = |first| challenge(first).map(|(_, reply)| reply);
    for first in ["", "n", "n,,", "x,,n=,r=a", "n,,r=a", "n,,n=", "n,,n=,r=", "n,,n=,r=a b", "n,,n=,r=a,"] {
        assert_refused(refusal(first), "08P01", "malformed SCRAM");
    }
    assert_refused(refusal("p=tls-server-end-point,,n=,r=a"), "08P01", "not offered");
    assert_refused(refusal("n,a=root,n=,r=a"), "0A000", "authorization identities");
    assert_refused(refusal("n,,m=x,n=,r=a"), "0A000", "extension");
    assert!(refusal("n,,n=,r=a,x=optional").is_ok());
}

#[test]
fn a_bad_final_message_of_a_client_is_refused() {
    let [binding, nonce, proof] = CLIENT_FINAL.split(',').collect::<Vec<_>>().try_into().unwrap();
    let cases: [(&[&str], _); 8] = [
        (&[], "incomplete"),
        (&[binding, proof], "\"r\""),
        (&[nonce, proof], "\"c\""),
        (&["c=eSws", nonce, proof], "flag has changed"),
        (&[binding, "r=rOprNGfwEbeRWgbNEkqO", proof], "nonce does not match"),
        (&[binding, nonce, "p=AAAA"], "\"p\""),
        (&[binding, nonce, "p=!"], "\"p\""),
        (&[binding, nonce, proof, "x=1"], "\"p\""),
    ];
    for (attributes, words) in cases {
        let proof = challenge(CLIENT_FIRST).unwrap().0.finish(attributes.join(",").as_bytes());
        assert_refused(proof.map(drop), "08P01", words);
    }
}

#[test]
fn a_client_that_could_bind_gets_in_even_without_an_initial_response() {
    let mut door = scram_door();
    door.feed(&message(b'p', b"SCRAM-SHA-256\0\xff\xff\xff\xff")).unwrap();
    assert_eq!(door.request(), (11, vec![]));

    let mut client = sasl::ScramSha256::new(b"pencil", sasl::ChannelBinding::unrequested());
    assert!(client.message().starts_with(b"y,,"));
    door.feed(&message(b'p', client.message())).unwrap();
    client.update(&door.request().1).unwrap();
    assert!(door.feed(&message(b'p', client.message())).unwrap().is_some());
    client.finish(&door.request().1).unwrap();
}

#[test]
fn a_bad_initial_response_is_refused() {
    let first = CLIENT_FIRST.as_bytes();
    assert_refused(scram_door().feed(&sasl_initial("SCRAM-SHA-256-PLUS", first)), "08P01", "mechanism");
    assert_refused(scram_door().feed(&message(b'p', b"SCRAM-SHA-256\0\0\0\0\x09n,,")), "08P01", "format");
    assert_refused(scram_door().feed(&message(b'p', &[0; 4097])[..5]), "08P01", "invalid length");
}

#[test]
fn a_decoy_salt_is_stable_for_a_name_and_shaped_like_the_real_ones() {
    let users = [(USER.to_owned(), verifier_with(PASSWORD, &[1; 40], 7))].into();
    let shown = |node, worker, user| {
        let door = Door::sharing(&authenticator(AuthType::ScramSha256, &users, node), worker);
        let mut door = offering(door, user);
        door.feed(&sasl_initial("SCRAM-SHA-256", CLIENT_FIRST.as_bytes())).unwrap();
        String::from_utf8(door.request().1).unwrap().split_once(",s=").unwrap().1.to_owned()
    };
    let ghost = shown(0, 1, "ghost");
    assert_eq!(ghost, shown(0, 2, "ghost"));
    assert_ne!(ghost, shown(0, 1, "other"));
    assert_ne!(ghost, shown(9, 1, "ghost"), "it depends on the node's secret");
    assert!(ghost.ends_with(",i=7") && ghost.len() == shown(0, 1, USER).len());
}

fn prove(server_first: &str) -> Result<scram::ExpectedSignature, ErrorResponse> {
    let challenge = Prover::start("", "ours".into(), Binding::Impossible).0.read(server_first.as_bytes())?;
    let keys = KeySet::derive(b"pencil", &challenge.salt, 1);
    Ok(challenge.answer(&keys).0)
}

#[test]
fn a_bad_first_message_of_a_server_is_refused() {
    for first in ["", "r=ours,s=AAAA,i=1", "r=theirs,s=AAAA,i=1", "r=ours+,s=,i=1", "r=ours+,s=AAAA"] {
        assert_refused(prove(first).map(drop), "08P01", "malformed SCRAM");
    }
    for count in ["", "0", "-1", "1000001", "99999999999999999999", "1x"] {
        assert_refused(prove(&format!("r=ours+,s=AAAA,i={count}")).map(drop), "08P01", "iteration count");
    }
    assert!(prove("r=ours+,s=AAAA,i=1000000").is_ok());
}

#[test]
fn a_bad_final_message_of_a_server_is_refused() {
    let verify = |last: &str| prove("r=ours+,s=AAAA,i=1").unwrap().verify(last.as_bytes());
    assert_refused(verify(SERVER_FINAL), "28000", "signature is wrong");
    assert_refused(verify("e=invalid-proof"), "28P01", "invalid-proof");
    for last in ["", "v=", "v=AAAA"] {
        assert_refused(verify(last), "08P01", "malformed SCRAM");
    }
}
