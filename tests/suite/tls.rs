use std::process::Command;

use crate::harness::events::*;
use crate::harness::*;

const PASSWORD: &str = "hunter2hunter2";

/// `authority` signs the server's certificate. `stranger` signs nothing that a server shows.
const CERTIFICATES: &str = "
    new='openssl req -x509 -newkey rsa:2048 -nodes -days 2 -addext subjectAltName=IP:127.0.0.1'
    for name in authority stranger; do
      $new -subj /CN=$name -keyout $name.key -out $name.crt
    done
    $new -subj /CN=server -CA authority.crt -CAkey authority.key -addext basicConstraints=CA:FALSE -keyout server.key -out server.crt
    cat server.key server.crt > server.pem; cat stranger.crt authority.crt > bundle.crt";

#[test]
#[ignore = "needs scripts/test --full"]
fn all_three_servers_work_over_verified_tls_with_passwords_that_are_never_shown() {
    let dir = tempfile::tempdir().unwrap();
    run(Command::new("sh").args(["-ec", CERTIFICATES]).current_dir(&dir));
    let file = |name: &str| dir.path().join(name).display().to_string();
    let (certificate, key, [plain, kafka_port, redis_port]) =
        (file("server.crt"), file("server.key"), [(); 3].map(|()| free_port()));

    let _kafka = ApacheKafka::start(plain, |command| {
        command.env("KAFKA_SCRAM", format!("tallyd:{PASSWORD}")).env("KAFKA_LISTENER", format!("SECURE://127.0.0.1:{kafka_port}")).args([
            "listener.security.protocol.map=CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,SECURE:SASL_SSL",
            "listener.name.secure.sasl.enabled.mechanisms=SCRAM-SHA-512",
            "listener.name.secure.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
            "ssl.keystore.type=PEM",
            &format!("ssl.keystore.location={}", file("server.pem")),
        ]);
    });
    let redis = RedisServer::local(&[
        "--tls-port",
        &redis_port.to_string(),
        "--tls-cert-file",
        &certificate,
        "--tls-key-file",
        &key,
        "--tls-auth-clients",
        "no",
    ]);
    let mut postgres = Postgres::new();
    sql(&postgres.url(), &format!("create user tallyd password '{PASSWORD}'; grant all on schema public to tallyd"));
    let hosts = "host all postgres 127.0.0.1/32 trust\nhostssl all tallyd 127.0.0.1/32 scram-sha-256";
    let set_up = format!(
        "cp {certificate} {key} .; chown $(ls -nd . | awk '{{print $3}}') server.*; echo 'ssl = on' >> postgresql.conf; echo '{hosts}' > pg_hba.conf"
    );
    run(Command::new("sh").args(["-ec", &set_up]).current_dir(postgres.data()));
    postgres.stop();
    postgres.start();

    let mut stack = Stack::on(Broker::at(plain), json!({}));
    redis.run(&[
        "ACL",
        "SETUSER",
        "tallyd",
        "on",
        &format!(">{PASSWORD}"),
        &format!("~{}*", stack.key("")),
        "+@all",
        "-@dangerous",
        "+info",
    ]);
    redis.run(&["ACL", "SETUSER", "default", "off"]);
    let command = |stack: &mut Stack, line: &str, authority: &str, password: &str| {
        let properties = json!({
            "security.protocol": "SASL_SSL", "sasl.mechanism": "SCRAM-SHA-512", "sasl.username": "tallyd", "ssl.ca.location": file(authority),
        });
        let database = postgres.url().replace("postgres@", &format!("tallyd:{password}@"));
        stack.configure(json!({
            "kafka": { "brokers": format!("127.0.0.1:{kafka_port}"), "properties": properties },
            "redis": { "url": format!("rediss://tallyd:{password}@127.0.0.1:{redis_port}") },
            "database": { "url": format!("{database}?sslmode=require&sslrootcert={}", file(authority)) },
            "log": { "level": "debug" },
        }));
        let mut command = stack.command(line);
        command.env("SSL_CERT_FILE", file(authority)).env("TALLYD_KAFKA__PROPERTIES__SASL_PASSWORD", password);
        command
    };

    for (authority, password, cause) in
        [("stranger.crt", PASSWORD, "certificate"), ("authority.crt", "hunter2-wrong", "authentication")]
    {
        let output = Stack::finish(&mut command(&mut stack, "status --json", authority, password)).exits(1);
        for store in ["kafka", "redis", "database"] {
            let error = output.json()["stores"][store]["error"].to_string().to_lowercase();
            contains(&error.replace("wrongpass", "authentication"), cause).unwrap();
        }
        assert!(!format!("{}{}", output.out, output.err).contains("hunter2"));
    }
    let (tallyd, events) =
        (Process::start(&mut command(&mut stack, "run", "bundle.crt", PASSWORD), dir.path()), traffic(13, 1000));
    stack.send(&events);
    stack.settles(&events);
    stack.catches_up();
    assert!(!tallyd.log().contains("hunter2"));
}

#[test]
#[ignore = "needs scripts/test --full"]
fn mariadb_over_tls_takes_a_bundle_and_leaves_pipes_as_they_are() {
    let dir = tempfile::tempdir().unwrap();
    run(Command::new("sh").args(["-ec", &format!("{CERTIFICATES}; chmod a+r *")]).current_dir(&dir));
    let (url, _server) = start_mariadb(
        unprivileged("mariadbd", dir.path()),
        dir.path(),
        &["--ssl-cert=../server.crt", "--ssl-key=../server.key"],
    );
    let query = "select 1 as id, 0 || 1 as name, 'ACTIVE' as status, null as image_url, 1 as price, null as address, now() as created_at";
    let settings = |file: &str| {
        let url = format!("{url}/mysql?ssl-mode=required&ssl-ca={}/{file}", dir.path().display());
        json!({ "database": { "url": url, "mode": "external", "queries": { "accommodations": query } } })
    };
    let mut stack = Stack::offline(settings("stranger.crt"));
    stack.cli("check").exits(1).says("certificate");
    stack.configure(settings("bundle.crt"));
    stack.replay(&[reservation(1, 1, *NOW)]);
    let _api = stack.start("serve");
    assert_eq!(stack.api.get(&popular(""))["items"][0]["name"], "1");
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_database_certificate_that_is_its_own_authority_is_refused_with_the_rule_that_it_breaks() {
    let mut postgres = Postgres::new();
    let set_up = format!(
        "{CERTIFICATES}; mv authority.crt server.crt; mv authority.key server.key
        chown $(ls -nd . | awk '{{print $3}}') server.*; echo 'ssl = on' >> postgresql.conf"
    );
    run(Command::new("sh").args(["-ec", &set_up]).current_dir(postgres.data()));
    postgres.stop();
    postgres.start();

    let verified =
        format!("{}?sslmode=require&sslrootcert={}", postgres.url(), postgres.data().join("server.crt").display());
    let mut stack = Stack::offline(json!({ "database": { "url": verified } }));
    stack.write("f", lines(&[accommodation(1, "ACTIVE")]));
    stack.cli("replay f").exits(1).says("CaUsedAsEndEntity").says("not be marked CA:TRUE");
    stack.configure(json!({ "database": { "url": postgres.url() } }));
    stack.cli("replay f").exits(0);
}
