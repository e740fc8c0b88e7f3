"""Runs tallyd, its peers and the bare limits in turn on the same servers and the same seeded events.

    __main__     arguments, and the order of the scenarios
    scenarios/   what is measured, and the targets
    bench        what scenarios share: the servers, the backlogs, taking turns
    drain        timing a contender through a backlog, and checking its counts
    pings        what another client of the same Redis feels
    tallyd       tallyd as a contender, with its built-in features or with declared rankings
    peers        the JVMs of benches/peers as contenders
    backlog      generated events and their true counts
    orders       generated orders, which have versions, and their true revenue
    products     a generated shop with a catalog, and its true answers
    servers      Kafka, Redis, a Redis Cluster and PostgreSQL
    clients      small Redis and HTTP clients
    processes    children that never outlive the driver
    report       Markdown tables
"""
