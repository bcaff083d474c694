//! Against real servers, which each test starts on loopback. `cargo xtask matrix --require valkey` runs them.

use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use offramp_kv::{KvCache, Namespace};
use offramp_sched::Runtime;
use offramp_testing::valkey::{Server, free_port, wait_until};
use offramp_transfer::testing::check_store;
use offramp_transfer::{Engine, ErrorKind, HostStore, Job, Key, KeyedStore, Space};
use offramp_valkey::Client;

const DEADLINE: Duration = Duration::from_millis(500);
/// The deadline, and room for a busy machine. Only a hang takes longer.
const HANG: Duration = Duration::from_secs(5);
const BLOCK: usize = 8192;

fn client(url: &str) -> Client {
    Client::builder(url).timeout(DEADLINE).build().unwrap()
}

fn keys(prompt: u32, blocks: u32) -> Vec<Key> {
    Namespace::new("model", "F32", "layout", 1).keys(&Vec::from_iter(prompt..prompt + blocks))
}

fn contents(key: &Key) -> Vec<u8> {
    key.0.repeat(BLOCK / 32)
}

fn put(client: &Client, keys: &[Key]) -> usize {
    let values: Vec<_> = keys.iter().map(contents).collect();
    let entries: Vec<_> = keys.iter().zip(&values).map(|(key, value)| (*key, &value[..])).collect();
    client.put(&entries).iter().flatten().count()
}

/// How many of `keys` come back, all of them with the right bytes and in time.
fn get(client: &Client, keys: &[Key]) -> usize {
    let (mut values, start) = (vec![[0; BLOCK]; keys.len()], Instant::now());
    let mut entries: Vec<_> =
        keys.iter().zip(&mut values).map(|(key, it)| (*key, &mut it[..])).collect();
    let outcomes = client.get(&mut entries);
    assert!(start.elapsed() < HANG);
    let hits = entries.iter().zip(outcomes).filter(|(_, outcome)| matches!(outcome, Ok(true)));
    hits.inspect(|((key, value), _)| assert!(**value == contents(key), "wrong bytes")).count()
}

fn cache(url: &str) -> (KvCache, Arc<Mutex<Vec<String>>>) {
    let runtime = Runtime::builder(HostStore::new(4 << 20).unwrap()).build();
    let warnings = Arc::<Mutex<Vec<String>>>::default();
    let log = warnings.clone();
    let builder = KvCache::builder(&runtime, BLOCK as u64).capacity_blocks(4).pool(client(url));
    let builder = builder.on_warning(move |message| log.lock().unwrap().push(message.into()));
    (builder.build().unwrap(), warnings)
}

/// One whole request. It returns the hits.
fn serve(cache: &KvCache, keys: &[Key]) -> usize {
    let (mut sequence, start) = (cache.open(keys), Instant::now());
    let restored = sequence.restore(|batch| {
        assert!(
            batch.blocks().all(|block| batch.bytes(block) == contents(&keys[block])),
            "wrong bytes"
        );
        Ok(())
    });
    let inserted = sequence.insert(|batch| {
        batch
            .blocks()
            .for_each(|block| batch.bytes_mut(block).copy_from_slice(&contents(&keys[block])));
        Ok(())
    });
    assert!(start.elapsed() < HANG);
    inserted.and(restored).unwrap()
}

/// Runs `disturb` while threads use a cache on the pool at `url`, and returns the cache's warnings.
fn under_load(url: &str, disturb: impl FnOnce()) -> Vec<String> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let ((cache, warnings), is_over, hits) =
        (cache(url), AtomicBool::new(false), AtomicUsize::new(0));
    let wait_for_hits = || {
        let before = hits.load(Relaxed);
        wait_until(|| hits.load(Relaxed) > before + 20);
    };
    thread::scope(|scope| {
        for seed in 0..2 {
            let (cache, is_over, hits, mut rng) =
                (&cache, &is_over, &hits, fastrand::Rng::with_seed(seed));
            scope.spawn(move || {
                while !is_over.load(Relaxed) {
                    // More hits than the cache's own blocks explain.
                    let from_pool = serve(cache, &keys(1000 + rng.u32(..10), 12)) == 12;
                    hits.fetch_add(from_pool.into(), Relaxed);
                    thread::sleep(Duration::from_millis(1));
                }
            });
        }
        let _stop = Stop(&is_over);
        wait_for_hits();
        disturb();
        wait_for_hits();
    });
    drop(cache);
    warnings.lock().unwrap().clone()
}

mod valkey {
    use super::*;

    fn conform(servers: &[Server]) {
        let (store, engine) =
            Client::builder(&servers[0].url()).build().unwrap().store(16 << 20).unwrap();
        let space = Space::new(store);
        check_store(space.clone(), engine);
        assert!(servers.iter().all(|server| server.ask::<u64>("DBSIZE") > 0));
        drop(space);
        wait_until(|| servers.iter().all(|server| server.ask::<u64>("DBSIZE") == 0));
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn a_single_server_conforms() {
        conform(&[Server::start(&[])]);
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn a_cluster_conforms() {
        conform(&Server::cluster());
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn a_store_renews_its_values_and_is_lost_when_one_is_evicted() {
        let server = Server::start(&[]);
        let client = Client::builder(&server.url()).expiry(Duration::from_secs(2)).build().unwrap();
        let (store, engine) = client.store(1 << 20).unwrap();
        let (remote, host) = (Space::new(store), Space::new(HostStore::new(1 << 20).unwrap()));
        let copy = |source, target: &Space| {
            let (job, ticket) = Job::new(Arc::new(source), target.allocate(1).unwrap()).unwrap();
            engine.submit(vec![job]);
            ticket.wait().into_result()
        };
        let stored = copy(host.allocate(1).unwrap(), &remote).unwrap();
        let name = server.ask::<String>("RANDOMKEY");
        let milliseconds_left = || server.ask::<i64>(&format!("PTTL {name}"));
        server.ask::<()>(&format!("EXPIRE {name} 1000"));
        wait_until(|| (1..=2000).contains(&milliseconds_left()));
        server.ask::<()>("FLUSHALL");
        assert_eq!(copy(stored, &host).unwrap_err().kind(), ErrorKind::Lost);
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn two_processes_share_blocks() {
        const URL: &str = "OFFRAMP_TEST_POOL";
        if let Ok(url) = env::var(URL) {
            return assert_eq!(serve(&cache(&url).0, &keys(0, 100)), 0);
        }
        let servers = Server::cluster();
        let mut child = Command::new(env::current_exe().unwrap());
        child.args(["--ignored", "two_processes_share_blocks"]).env(URL, servers[0].url());
        assert!(child.output().unwrap().status.success());
        let (cache, warnings) = cache(&servers[2].url());
        assert_eq!(serve(&cache, &keys(0, 120)), 100);
        assert_eq!(serve(&cache, &Namespace::new("other", "F32", "layout", 1).keys(&[0, 1])), 0);
        assert!(warnings.lock().unwrap().is_empty());
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn a_damaged_value_is_a_miss_and_an_unused_one_expires() {
        let (server, keys) = (Server::start(&[]), keys(0, 3));
        let client =
            Client::builder(&server.url()).expiry(Duration::from_secs(100)).build().unwrap();
        put(&client, &keys);
        server.ask::<()>(&format!("SETRANGE offramp:v1:{} 9 damage", keys[1]));
        server.ask::<()>(&format!("EXPIRE offramp:v1:{} 50", keys[2]));
        assert_eq!((get(&client, &keys), server.ask("DBSIZE")), (2, 2));
        for key in [keys[0], keys[2]] {
            assert!((51..=100).contains(&server.ask::<i64>(&format!("TTL offramp:v1:{key}"))));
        }
        // A connection that the server has closed costs no miss.
        server.ask::<()>("CLIENT KILL TYPE normal");
        assert_eq!(get(&client, &keys), 2);
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn a_urls_database_is_selected() {
        let (server, keys) = (Server::start(&[]), keys(0, 5));
        let in_database = |number| client(&format!("{}/{number}", server.url()));
        assert_eq!(put(&in_database(3), &keys), 5);
        assert_eq!([0, 3].map(|number| get(&in_database(number), &keys)), [0, 5]);
        assert!(in_database(99).contains(&keys)[0].is_err());
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn passwords_and_tls_are_checked() {
        let folder = tempfile::tempdir().unwrap();
        let request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -keyout key -out cert \
            -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";
        let made =
            Command::new("openssl").args(request.split_whitespace()).current_dir(&folder).output();
        assert!(made.unwrap().status.success());
        let [cert, key] =
            ["cert", "key"].map(|name| folder.path().join(name).display().to_string());
        let port = free_port().to_string();
        let _server = Server::start(&[
            "--requirepass",
            "hunter/2",
            "--tls-port",
            &port,
            "--tls-cert-file",
            &cert,
            "--tls-key-file",
            &key,
            "--tls-ca-cert-file",
            &cert,
        ]);
        let [cert, key] = [cert, key].map(|path| fs::read(path).unwrap());
        let with =
            |credentials: &str| Client::builder(&format!("rediss://{credentials}127.0.0.1:{port}"));
        let trusting = |credentials| {
            with(credentials)
                .root_certificates([b"\xef\xbb\xbf", &*cert].concat())
                .identity(cert.clone(), key.clone())
        };
        let keys = keys(0, 5);
        assert_eq!(put(&trusting("default:hunter%2F2@").build().unwrap(), &keys), 5);
        assert_eq!(get(&trusting("").password("hunter/2").build().unwrap(), &keys), 5);
        for (builder, cause) in [
            (trusting(":hunter3@"), "refused the user or password"),
            (trusting(""), "NOAUTH"),
            (with(":hunter%2F2@"), "certificate"),
        ] {
            let error = builder.build().unwrap().contains(&keys).remove(0).unwrap_err().to_string();
            assert!(error.contains(cause) && !error.contains("hunter"), "{error}");
        }
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn an_unreachable_pool_costs_one_warning_and_recovers() {
        let mut server = Server::start(&[]);
        server.kill();
        let (cache, warnings) = cache(&server.url());
        assert_eq!([(); 3].map(|()| serve(&cache, &keys(0, 10))), [0, 4, 4]);
        server.restart();
        wait_until(|| serve(&cache, &keys(0, 10)) == 10);
        assert_eq!(warnings.lock().unwrap().len(), 1);
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn a_killed_or_stopped_node_costs_only_its_own_keys_until_it_is_back() {
        let (mut servers, keys) = (Server::cluster(), keys(0, 60));
        let (url, client) = (servers[0].url(), client(&servers[0].url()));
        assert_eq!(put(&client, &keys), 60);
        let share = |server: &Server| {
            let has = |key: &&Key| server.ask::<Vec<String>>(&format!("KEYS *{key}")).len() == 1;
            keys.iter().filter(has).count()
        };
        let warnings = under_load(&url, || {
            let elsewhere = 60 - share(&servers[1]);
            servers[1].signal("STOP");
            (0..50).for_each(|_| assert_eq!(get(&client, &keys), elsewhere));
            thread::sleep(DEADLINE);
            servers[1].signal("CONT");
            wait_until(|| get(&client, &keys) == 60);

            // The one that the URL names.
            let elsewhere = 60 - share(&servers[0]);
            servers[0].kill();
            assert_eq!(get(&client, &keys), elsewhere);
            servers[0].restart();
            wait_until(|| put(&client, &keys) == 60 && get(&client, &keys) == 60);
        });
        assert_eq!(warnings.len(), 1, "{warnings:?}");
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn a_replica_that_takes_over_is_found() {
        let (mut servers, keys, bus) = (Server::cluster(), keys(0, 60), free_port().to_string());
        let replica = Server::start(&["--cluster-enabled", "yes", "--cluster-port", &bus]);
        for server in &servers {
            server.ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", replica.port()));
        }
        let [master_id, replica_id] =
            [&servers[0], &replica].map(|it| it.ask::<String>("CLUSTER MYID"));
        let knows = |server: &Server, id: &str| server.ask::<String>("CLUSTER NODES").contains(id);
        wait_until(|| servers.iter().all(|server| knows(server, &replica_id)));
        wait_until(|| replica.ask::<String>("CLUSTER INFO").contains("cluster_slots_ok:16384"));
        replica.ask::<()>(&format!("CLUSTER REPLICATE {master_id}"));
        let client = client(&servers[0].url());
        assert_eq!(put(&client, &keys), 60);
        servers[0].kill();
        assert!(get(&client, &keys) < 60);
        replica.ask::<()>("CLUSTER FAILOVER TAKEOVER");
        wait_until(|| put(&client, &keys) == 60 && get(&client, &keys) == 60);
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn a_name_that_moves_to_the_promoted_replica_is_followed() {
        let (servers, keys) = ([(); 2].map(|()| Server::start(&[])), keys(0, 10));
        // New connections go to the primary and old ones stay where they are, as with a name in DNS.
        let primary = Arc::new(AtomicUsize::new(0));
        let (listener, ports) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), servers.each_ref().map(Server::port));
        let (url, current) =
            (format!("redis://{}", listener.local_addr().unwrap()), primary.clone());
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let far = TcpStream::connect(("127.0.0.1", ports[current.load(Relaxed)])).unwrap();
                let ends = [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)];
                for (mut from, mut to) in ends {
                    thread::spawn(move || io::copy(&mut from, &mut to));
                }
            }
        });
        let client = Client::builder(&url).build().unwrap();
        assert_eq!([put(&client, &keys), put(&self::client(&servers[1].url()), &keys)], [10; 2]);
        servers[0].ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", ports[1]));
        primary.store(1, Relaxed);
        assert_eq!(get(&client, &keys), 10);
    }

    #[test]
    #[ignore = "needs a Valkey server"]
    fn slots_that_move_under_load_lose_nothing() {
        let (servers, keys) = (Server::cluster(), keys(1000, 12));
        let client = client(&servers[0].url());
        assert_eq!(put(&client, &keys), 12);
        let warnings = under_load(&servers[0].url(), || {
            for key in &keys {
                // A server that has not heard of the last move takes the same epoch for this one. It
                // may then lose the slot to the old owner, and delete the keys that it was given.
                wait_until(|| servers.iter().all(|server| server.epoch() == servers[0].epoch()));
                let name = format!("offramp:v1:{key}");
                let slot: u16 = servers[0].ask(&format!("CLUSTER KEYSLOT {name}"));
                let has = |server: &Server| {
                    server.ask::<u64>(&format!("CLUSTER COUNTKEYSINSLOT {slot}")) > 0
                };
                let owner = servers.iter().position(has).unwrap();
                let [from, to, other] = [0, 1, 2].map(|step| &servers[(owner + step) % 3]);
                let [from_id, to_id] =
                    [from, to].map(|server| server.ask::<String>("CLUSTER MYID"));
                to.ask::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {from_id}"));
                from.ask::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {to_id}"));
                for name in from.ask::<Vec<String>>(&format!("CLUSTER GETKEYSINSLOT {slot} 100")) {
                    from.ask::<()>(&format!(
                        "MIGRATE 127.0.0.1 {} {name} 0 5000 REPLACE",
                        to.port()
                    ));
                }
                assert_eq!(get(&client, &keys), 12, "during the move");
                for server in [to, from, other] {
                    server.ask::<()>(&format!("CLUSTER SETSLOT {slot} NODE {to_id}"));
                }
                assert_eq!(get(&client, &keys), 12, "after the move");
            }
        });
        assert!(warnings.len() <= 1, "{warnings:?}");
    }
}
