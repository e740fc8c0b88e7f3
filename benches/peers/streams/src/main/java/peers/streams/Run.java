package peers.streams;

import java.time.Duration;
import java.time.Instant;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.ConcurrentHashMap;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StoreQueryParameters;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.errors.InvalidStateStoreException;
import org.apache.kafka.streams.state.KeyValueIterator;
import org.apache.kafka.streams.state.QueryableStoreType;
import org.apache.kafka.streams.state.QueryableStoreTypes;
import org.apache.kafka.streams.state.ReadOnlyKeyValueStore;

/** One Kafka Streams application, from its start to its stop. */
final class Run {
    private static final Duration PATIENCE = Duration.ofSeconds(45);

    private final String application;
    private final Admin admin;
    private final KafkaStreams streams;
    /** The next offset, by topic and partition. */
    private final Map<String, Map<Integer, Long>> positions = new HashMap<>();
    private final Map<String, Instant> nextLookUp = new HashMap<>();

    Run(String brokers, String stateDirectory, String application, Map<String, String> kindsByTopic) {
        this.application = application;
        Topology topology = new Topology();
        for (String topic : kindsByTopic.keySet()) {
            positions.put(topic, new ConcurrentHashMap<>());
            Folds.add(topology, kindsByTopic.get(topic), topic, positions.get(topic));
        }

        Properties settings = new Properties();
        settings.put("bootstrap.servers", brokers);
        settings.put("application.id", application);
        settings.put("state.dir", stateDirectory);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("num.stream.threads", Math.min(4, Runtime.getRuntime().availableProcessors()));
        // Ten times the default, for throughput. Results still show within the 2 s that tallyd promises.
        settings.put("commit.interval.ms", 1000L);
        settings.put("statestore.cache.max.bytes", 64L << 20);
        settings.put("producer.compression.type", "lz4");
        settings.put("producer.batch.size", 256 << 10);
        // A static member gets its partitions back at once after a crash.
        settings.put("main.consumer.group.instance.id", "bench");
        settings.put("main.consumer.session.timeout.ms", 6000);
        // The threads must have shared out the partitions before the timed part of a drain begins.
        settings.put("main.consumer.heartbeat.interval.ms", 100);

        admin = Admin.create(Map.<String, Object>of("bootstrap.servers", brokers));
        streams = new KafkaStreams(topology, settings);
        streams.start();
    }

    /** Records processed. Counting only committed ones would blur the clock by a commit interval. */
    long progress(String topic) throws Exception {
        if (streams.state() == KafkaStreams.State.ERROR) {
            throw new IllegalStateException("Kafka Streams has stopped");
        }
        Map<Integer, Long> next = positions.get(topic);
        // After a restart, a partition that was already finished delivers no record to tell of it.
        if (Instant.now().isAfter(nextLookUp.getOrDefault(topic, Instant.EPOCH))) {
            committed(topic).forEach((partition, offset) -> next.merge(partition, offset, Long::max));
            nextLookUp.put(topic, Instant.now().plusSeconds(1));
        }
        return next.values().stream().mapToLong(Long::longValue).sum();
    }

    /** The counts by day and route or accommodation, once all that was processed is committed. */
    Map<String, Long> counts(String topic) throws Exception {
        Instant deadline = Instant.now().plus(PATIENCE);
        while (Instant.now().isBefore(deadline)) {
            try {
                if (streams.state() == KafkaStreams.State.RUNNING && committed(topic).equals(positions.get(topic))) {
                    return sumOfTasks(topic);
                }
            } catch (InvalidStateStoreException rebalancing) {
                System.err.println("waiting for the stores: " + rebalancing.getMessage());
            }
            Thread.sleep(100);
        }
        throw new IllegalStateException("the counts of " + topic + " were not committed");
    }

    void stop() {
        if (!streams.close(PATIENCE)) {
            throw new IllegalStateException("Kafka Streams did not stop");
        }
        streams.cleanUp();
        admin.close();
    }

    private Map<String, Long> sumOfTasks(String topic) {
        QueryableStoreType<ReadOnlyKeyValueStore<String, Long>> type = QueryableStoreTypes.keyValueStore();
        ReadOnlyKeyValueStore<String, Long> store =
                streams.store(StoreQueryParameters.fromNameAndType(Folds.countsStore(topic), type));
        Map<String, Long> sums = new HashMap<>();
        try (KeyValueIterator<String, Long> entries = store.all()) {
            while (entries.hasNext()) {
                KeyValue<String, Long> entry = entries.next();
                sums.merge(entry.key.split("#")[0], entry.value, Long::sum);
            }
        }
        return sums;
    }

    private Map<Integer, Long> committed(String topic) throws Exception {
        Map<Integer, Long> offsets = new HashMap<>();
        var commits = admin.listConsumerGroupOffsets(application).partitionsToOffsetAndMetadata().get();
        commits.forEach((partition, commit) -> {
            if (commit != null && partition.topic().equals(topic)) {
                offsets.put(partition.partition(), commit.offset());
            }
        });
        return offsets;
    }
}
