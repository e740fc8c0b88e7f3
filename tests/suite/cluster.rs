use crate::harness::events::*;
use crate::harness::*;

fn start_cluster() -> Vec<RedisServer> {
    let buses = [(); 6].map(|()| free_port().to_string());
    let node = |bus: &String| {
        RedisServer::local(&["--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-node-timeout", "2000"])
    };
    let nodes: Vec<RedisServer> = buses.iter().map(node).collect();
    for (at, range) in [["0", "5460"], ["5461", "10922"], ["10923", "16383"]].iter().enumerate() {
        nodes[at].run(&["CLUSTER", "ADDSLOTSRANGE", range[0], range[1]]);
        nodes[at].run(&["CLUSTER", "SET-CONFIG-EPOCH", &(at + 1).to_string()]);
    }
    nodes[1..]
        .iter()
        .for_each(|node| node.run(&["CLUSTER", "MEET", "127.0.0.1", &nodes[0].port.to_string(), &buses[0]]));
    for at in 0..3 {
        eventually(|| {
            nodes[at + 3].try_run::<()>(&["CLUSTER", "REPLICATE", &nodes[at].get::<String>(&["CLUSTER", "MYID"])])
        });
    }
    for (at, node) in nodes.iter().enumerate() {
        eventually(|| contains(&node.get::<String>(&["CLUSTER", "INFO"]), "cluster_state:ok"));
        eventually(|| same(node.get::<String>(&["CLUSTER", "NODES"]).matches("slave").count(), 3));
        eventually(|| {
            contains(&node.get::<String>(&["INFO"]), if at < 3 { "state=online" } else { "master_link_status:up" })
        });
    }
    nodes
}

#[test]
#[ignore = "needs scripts/test --full"]
fn a_cluster_stays_exact_when_a_primary_fails_under_traffic() {
    let (mut nodes, events) = (start_cluster(), traffic(12, 9000));
    let urls = nodes.iter().map(RedisServer::url).collect::<Vec<_>>().join(",");
    let mut stack = Stack::new(
        json!({ "redis": { "url": urls, "cluster": true }, "statistics": { "also_evict": ["theirs:{formId}"] } }),
    );
    stack.broker.create_topics(&[stack.topic("orders")], &[]);
    stack.declare(every_mode(&["day", "week", "24h"]));
    stack.declare(some_scores(&["week", "24h"]));
    let mut records = without_shared_times(orders(12, 1900, *NOW));
    records.truncate(1800);
    let (_tallyd, _worker, producer) = (stack.start("run"), stack.spawn("worker"), stack.broker.producer(&[]));
    stack.send(&events[..3000]);
    stack.send_orders(&records[..600]);
    stack.settles(&events[..3000]);
    stack.rankings_settle(&records[..600]);
    let primary = nodes[..3].iter().position(|node| !node.keys("*{latency}*").is_empty()).unwrap();
    assert!(!nodes[primary].keys("*{rankings:*").is_empty(), "no declared ranking lies on the primary that will fail");
    for (step, part) in events[3000..].chunks(100).enumerate() {
        stack.send_with(&producer, part);
        stack.send_orders_with(&producer, &records[600 + step * 20..][..20]);
        match step {
            // The replica is cut off first, so that the failover loses acknowledged writes.
            10 => nodes[primary].run(&["ACL", "SETUSER", "default", "-psync", "-sync"]),
            11 => nodes[primary].run(&["CLIENT", "KILL", "TYPE", "replica"]),
            25 => nodes[primary].kill(),
            _ => drop(stack.api.get(&popular(""))),
        }
        pause(80);
    }
    stack.settles(&events);
    stack.rankings_settle(&records);
    contains(&nodes[primary + 3].get::<String>(&["INFO"]), "role:master").unwrap();

    let holder = eventually(|| {
        nodes.iter().find(|node| node.try_run::<()>(&["SET", "theirs:0", "old"]).is_ok()).ok_or(String::new())
    });
    stack.cli("replay --rebuild --json").rejects_nothing();
    eventually(|| same(holder.keys("theirs:*").len(), 0));
    stack.settles(&events);
    stack.rankings_settle(&records);
    stack.cli("check").exits(0);

    let search = "rankings/plain?period=24h&q=s0";
    stack.api.until(search, "/items/0/item", "s0");
    stack.cli("erase --item s0").exits(0);
    stack.shows(search, "");
}
