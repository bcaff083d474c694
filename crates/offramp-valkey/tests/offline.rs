//! What needs no real server: settings, and a peer on loopback that misbehaves.

use std::io::{Read, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread;
use std::time::Duration;

use offramp_testing::valkey::wait_until;
use offramp_transfer::{Key, KeyedStore};
use offramp_valkey::{Client, ErrorKind};

const KEY: Key = Key([1; 32]);

#[test]
fn a_url_is_read_as_pasted_and_never_shows_its_password() {
    for (url, shown) in [
        (" REDIS://user:hunter2@Host \r\n", "Host:6379"),
        ("valkeys://:hunter2%2F@[::1]:7/3", "[::1]:7"),
    ] {
        let builder = Client::builder(url).password("hunter2");
        assert!(!format!("{builder:?}").contains("hunter2"));
        assert_eq!(format!("{:?}", builder.build().unwrap()), format!("Client({shown})"));
    }
    for url in [
        "hunter2",
        "http://:hunter2@host",
        "redis://:hunter2@",
        "redis://:hunter2@host:99999",
        "redis://hunter2:12#3@host",
        "redis://hunter2:12/3@host",
        "redis://hunter2:12?3@host",
        "unix:///hunter2",
    ] {
        let error = Client::builder(url).build().unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidRequest && !format!("{error:?}").contains("hunter2")
        );
    }
    let plain = || Client::builder("redis://host");
    for builder in [
        plain().timeout(Duration::ZERO),
        plain().expiry(Duration::MAX),
        plain().root_certificates(""),
        Client::builder("rediss://host").root_certificates("not PEM"),
    ] {
        assert_eq!(builder.build().unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
}

/// Answers whatever its one connection sends with `reply`, in which `PORT` is its own port.
fn peer(url_start: &str, reply: &str) -> Client {
    let reply = reply.to_owned();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let client = Client::builder(&format!("{url_start}127.0.0.1:{port}"));
    thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        while stream.read(&mut [0; 4096]).is_ok_and(|read| read > 0) {
            let _ = stream.write_all(reply.replace("PORT", &port).as_bytes());
        }
    });
    client.timeout(Duration::from_millis(200)).build().unwrap()
}

#[test]
fn no_reply_hangs_a_call_or_passes_for_a_value() {
    for (reply, cause) in [
        ("", "within the deadline"),
        ("$100\r\nshort", "within the deadline"),
        ("$2\r\nlonger\r\n", "longer than it said"),
        ("$2000000000\r\n", "limit of 1 GiB"),
        ("$-2\r\n", "malformed"),
        ("HTTP/1.1 400 Bad Request\r\n", "127.0.0.1"),
        ("-MOVED 1 127.0.0.1:PORT\r\n", "kept moving"),
        ("-MOVED nowhere\r\n", "MOVED nowhere"),
        ("-OOM no room\r\n", "OOM no room"),
        ("-ERR \u{1b}[2J\r\n", "ERR \\u{1b}[2J"),
        ("-READONLY a replica\r\n", "READONLY a replica"),
    ] {
        let outcome = peer("redis://", reply).get(&mut [(KEY, &mut [0; 8])]).remove(0);
        assert!(
            outcome.as_ref().is_err_and(|it| it.to_string().contains(cause)),
            "{reply}: {outcome:?}"
        );
    }
    for reply in [":1\r\n", "$16\r\n0123456789abcdef\r\n"] {
        assert!(matches!(peer("redis://", reply).get(&mut [(KEY, &mut [0; 8])])[..], [Ok(false)]));
    }
}

#[test]
fn an_endless_reply_is_refused_at_its_limit() {
    let client = peer("redis://", &format!("*1\r\n$20000000\r\n{}", "x".repeat(17 << 20)));
    let error = client.contains(&[KEY]).remove(0).unwrap_err();
    assert!(error.to_string().contains("limit of 16 MiB"), "{error}");
}

#[test]
fn replies_of_every_kind_in_one_packet_each_reach_their_own_key() {
    let client = peer("redis://", ":1\r\n$3\r\n:1\n\r\n*1\r\n:1\r\n$-1\r\n-NO\r\n:1\r\n");
    let found = client.contains(&[KEY; 6]).into_iter().map(Result::ok);
    assert!(found.eq([Some(true), Some(false), Some(false), Some(false), None, Some(true)]));
}

#[test]
fn a_password_that_the_server_echoes_is_hidden() {
    let client = peer(
        "redis://:hunter2@",
        "-ERR unknown command 'AUTH', with args beginning with: 'hunter2'\r\n",
    );
    let error = client.contains(&[KEY]).remove(0).unwrap_err();
    assert!(!format!("{error:?}").contains("hunter2"), "{error}");
    assert!(error.to_string().contains("unknown command"), "{error}");
}

#[test]
fn a_silent_peer_ends_a_tls_handshake_at_the_deadline() {
    for url_start in ["rediss://", "rediss://:hunter2@"] {
        assert!(peer(url_start, "").contains(&[KEY])[0].is_err());
    }
}

/// Answers each request on its `n`th connection with `reply(n, request)`.
fn server(reply: impl Fn(usize, &str) -> String + Clone + Send + 'static) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    thread::spawn(move || {
        for (number, mut stream) in listener.incoming().flatten().enumerate() {
            let (reply, mut request) = (reply.clone(), [0; 4096]);
            thread::spawn(move || {
                while let Ok(length @ 1..) = stream.read(&mut request) {
                    let reply = reply(number, &String::from_utf8_lossy(&request[..length]));
                    let _ = stream.write_all(reply.as_bytes());
                }
            });
        }
    });
    port
}

fn patient_client(port: u16) -> Client {
    let builder = Client::builder(&format!("redis://127.0.0.1:{port}"));
    builder.timeout(Duration::from_secs(30)).build().unwrap()
}

#[test]
fn after_a_failover_the_next_call_reaches_the_new_server_at_the_same_address() {
    for refusal in ["READONLY", "MASTERDOWN", "LOADING", "NOREPLICAS", "CLUSTERDOWN"] {
        let requests = Arc::new(AtomicUsize::new(0));
        let client = patient_client(server(move |connection, _| {
            let is_demoted = connection == 0 && requests.fetch_add(1, Relaxed) > 0;
            if is_demoted { format!("-{refusal} not here\r\n") } else { ":1\r\n".into() }
        }));
        for _ in 0..3 {
            assert!(matches!(client.contains(&[KEY])[..], [Ok(true)]), "{refusal}");
        }
    }
}

#[test]
fn a_server_that_is_loading_is_used_once_it_is_ready() {
    let reply = |connection, _: &str| if connection < 3 { "-LOADING wait\r\n" } else { ":1\r\n" };
    let client = patient_client(server(move |connection, it| reply(connection, it).into()));
    assert!(client.contains(&[KEY])[0].is_err());
    wait_until(|| matches!(client.contains(&[KEY])[..], [Ok(true)]));
}

#[test]
fn a_slot_that_its_server_has_lost_is_looked_up_on_another() {
    let heir = server(|_, _| ":1\r\n".into());
    let is_lost = Arc::new(AtomicBool::new(false));
    let noticed = is_lost.clone();
    let former = server(move |_, _| {
        noticed.store(true, Relaxed);
        "-CLUSTERDOWN Hash slot not served\r\n".into()
    });
    let client = patient_client(server(move |_, request| {
        let owner = if is_lost.load(Relaxed) { heir } else { former };
        match request.contains("SLOTS") {
            true => format!("*1\r\n*3\r\n:0\r\n:16383\r\n*2\r\n$9\r\n127.0.0.1\r\n:{owner}\r\n"),
            false => format!("-MOVED 1 127.0.0.1:{former}\r\n"),
        }
    }));
    wait_until(|| matches!(client.contains(&[KEY])[..], [Ok(true)]));
}

#[test]
fn a_server_that_never_falls_silent_but_never_ends_is_given_up() {
    for (scheme, start) in
        [("redis", &b"$900000000\r\n"[..]), ("redis", b"+"), ("rediss", b"\x16\x03\x03\x3f\xff")]
    {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let builder = Client::builder(&format!("{scheme}://{}", listener.local_addr().unwrap()));
        thread::spawn(move || {
            let (mut stream, _) = listener.accept().unwrap();
            let mut sent = stream.write_all(start);
            while sent.is_ok() {
                thread::sleep(Duration::from_millis(20));
                sent = stream.write_all(b"x");
            }
        });
        let client = builder.timeout(Duration::from_millis(200)).build().unwrap();
        let error = client.get(&mut [(KEY, &mut [0; 8])]).remove(0).unwrap_err();
        assert!(error.to_string().contains("within the deadline"), "{error}");
    }
}
