//! With `TALLYD_TEST_SERVICES=docker`, the servers that tests share come from testcontainers.

use testcontainers::core::{IntoContainerPort, WaitFor};
use testcontainers::runners::SyncRunner;
use testcontainers::{Container, GenericImage, ImageExt};

pub type Running = Container<GenericImage>;

pub fn is_wanted() -> bool {
    std::env::var("TALLYD_TEST_SERVICES").is_ok_and(|services| services == "docker")
}

/// The host's port is fixed, so that it outlasts a restart.
fn start(image: &str, ports: (u16, u16), ready: WaitFor, environment: &[(&str, &str)], command: &[&str]) -> Running {
    let (name, tag) = image.split_once(':').unwrap();
    let request = GenericImage::new(name, tag).with_wait_for(ready).with_mapped_port(ports.0, ports.1.tcp());
    let request = environment.iter().fold(request, |request, (name, value)| request.with_env_var(*name, *value));
    request.with_cmd(command.iter().copied()).start().unwrap()
}

pub fn redis(port: u16) -> Running {
    start(
        "redis:7.0",
        (port, 6379),
        WaitFor::message_on_stdout("Ready to accept"),
        &[],
        &["redis-server", "--save", ""],
    )
}

pub fn postgres(port: u16) -> Running {
    let ready = WaitFor::message_on_stderr("listening on IPv4");
    start("postgres:17", (port, 5432), ready, &[("POSTGRES_HOST_AUTH_METHOD", "trust")], &["postgres", "-N", "500"])
}

pub fn mariadb(port: u16) -> Running {
    let environment = [("MARIADB_ALLOW_EMPTY_ROOT_PASSWORD", "1")];
    start("mariadb:11", (port, 3306), WaitFor::message_on_stderr("port: 3306"), &environment, &["mariadbd"])
}

pub fn kafka(port: u16) -> Running {
    let advertised = format!("CLIENT://127.0.0.1:{port},INTERNAL://localhost:9094");
    let environment = [
        ("KAFKA_NODE_ID", "1"),
        ("KAFKA_PROCESS_ROLES", "broker,controller"),
        ("KAFKA_CONTROLLER_QUORUM_VOTERS", "1@localhost:9093"),
        ("KAFKA_CONTROLLER_LISTENER_NAMES", "CONTROLLER"),
        ("KAFKA_INTER_BROKER_LISTENER_NAME", "INTERNAL"),
        ("KAFKA_LISTENERS", "CLIENT://:9092,CONTROLLER://:9093,INTERNAL://:9094"),
        ("KAFKA_ADVERTISED_LISTENERS", &advertised),
        ("KAFKA_LISTENER_SECURITY_PROTOCOL_MAP", "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT,INTERNAL:PLAINTEXT"),
        ("KAFKA_AUTO_CREATE_TOPICS_ENABLE", "false"),
        ("KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS", "0"),
        ("KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS", "1000"),
        ("KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR", "1"),
        ("KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR", "1"),
        ("KAFKA_TRANSACTION_STATE_LOG_MIN_ISR", "1"),
    ];
    let ready = WaitFor::message_on_stdout("Kafka Server started");
    start("apache/kafka:4.1.2", (port, 9092), ready, &environment, &["/etc/kafka/docker/run"])
}
