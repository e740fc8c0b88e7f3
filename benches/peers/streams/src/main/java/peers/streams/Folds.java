package peers.streams;

import com.fasterxml.jackson.databind.DeserializationFeature;
import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.IOException;
import java.io.UncheckedIOException;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.time.ZoneId;
import java.util.Map;
import org.apache.kafka.common.serialization.ByteArrayDeserializer;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.Topology;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.ProcessorSupplier;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.processor.api.RecordMetadata;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.Stores;

/**
 * The topology, in a form that spares Kafka Streams its usual costs. Each task counts its own
 * partition and a reader adds the tasks up, so nothing is repartitioned. Counts stay in cached
 * in-memory stores with their changelogs, and go to no output topic. Only the reservations and
 * request ids seen, which grow without bound, are in RocksDB.
 */
final class Folds {
    private static final ZoneId ZONE = ZoneId.of("Asia/Seoul");
    private static final ObjectMapper JSON =
            new ObjectMapper().disable(DeserializationFeature.FAIL_ON_UNKNOWN_PROPERTIES);
    private static final String SEEN = "seen";
    private static final String REQUESTS = "requests";

    private Folds() {}

    record Timing(String method, String route, int status, double durationMs, String occurredAt, String requestId) {}

    record Reservation(String type, String reservationId, long accommodationId, String reservedAt) {}

    /** Its keys are {@code date|accommodation} or {@code date|route#bucket}. */
    static String countsStore(String topic) {
        return topic + "-counts";
    }

    static void add(Topology topology, String kind, String topic, Map<Integer, Long> positions) {
        boolean ids = kind.equals("timings-with-ids");
        boolean timings = ids || kind.equals("timings");
        String fold = topic + "-fold";
        ProcessorSupplier<byte[], byte[], Void, Void> supplier = () -> {
            if (timings) {
                return new Histograms(topic, positions, ids);
            }
            return new Scores(topic, positions);
        };
        topology.addSource(topic + "-source", new ByteArrayDeserializer(), new ByteArrayDeserializer(), topic);
        topology.addProcessor(fold, supplier, topic + "-source");
        var counts = Stores.keyValueStoreBuilder(
                Stores.inMemoryKeyValueStore(countsStore(topic)), Serdes.String(), Serdes.Long());
        topology.addStateStore(counts.withCachingEnabled(), fold);
        if (ids) {
            var requests = Stores.keyValueStoreBuilder(
                    Stores.persistentKeyValueStore(REQUESTS), Serdes.String(), Serdes.String());
            topology.addStateStore(requests, fold);
        }
        if (!timings) {
            var seen = Stores.keyValueStoreBuilder(
                    Stores.persistentKeyValueStore(SEEN), Serdes.String(), Serdes.String());
            topology.addStateStore(seen, fold);
        }
    }

    private static LocalDate day(String time) {
        return OffsetDateTime.parse(time).atZoneSameInstant(ZONE).toLocalDate();
    }

    private abstract static class Fold implements Processor<byte[], byte[], Void, Void> {
        private final String topic;
        private final Map<Integer, Long> positions;
        private ProcessorContext<Void, Void> context;
        private KeyValueStore<String, Long> counts;

        Fold(String topic, Map<Integer, Long> positions) {
            this.topic = topic;
            this.positions = positions;
        }

        abstract void apply(byte[] value) throws IOException;

        @Override
        public void init(ProcessorContext<Void, Void> context) {
            this.context = context;
            this.counts = context.getStateStore(countsStore(topic));
        }

        @Override
        public void process(Record<byte[], byte[]> message) {
            try {
                apply(message.value());
            } catch (IOException failure) {
                throw new UncheckedIOException(failure);
            }
            RecordMetadata origin = context.recordMetadata().orElseThrow();
            positions.put(origin.partition(), origin.offset() + 1);
        }

        void count(String key, long change) {
            Long before = counts.get(key);
            counts.put(key, before == null ? change : before + change);
        }
    }

    /**
     * A logarithmic histogram for each day and route, with 64 buckets to a doubling. With ids, each
     * request counts once, which relies on records keyed by request.
     */
    private static final class Histograms extends Fold {
        private static final double SCALE = 64 / Math.log(2);

        private final boolean ids;
        private KeyValueStore<String, String> requests;

        Histograms(String topic, Map<Integer, Long> positions, boolean ids) {
            super(topic, positions);
            this.ids = ids;
        }

        @Override
        public void init(ProcessorContext<Void, Void> context) {
            super.init(context);
            if (ids) {
                this.requests = context.getStateStore(REQUESTS);
            }
        }

        @Override
        void apply(byte[] value) throws IOException {
            Timing event = JSON.readValue(value, Timing.class);
            if (ids && requests.putIfAbsent(event.requestId(), "") != null) {
                return;
            }
            int bucket = (int) Math.ceil(Math.log(Math.max(1, event.durationMs() * 1000)) * SCALE);
            count(day(event.occurredAt()) + "|" + event.method() + " " + event.route() + "#" + bucket, 1);
        }
    }

    /** Distinct reservations for each day and accommodation. It relies on records keyed by reservation. */
    private static final class Scores extends Fold {
        private static final String CANCELLED = "-";

        private KeyValueStore<String, String> seen;

        Scores(String topic, Map<Integer, Long> positions) {
            super(topic, positions);
        }

        @Override
        public void init(ProcessorContext<Void, Void> context) {
            super.init(context);
            this.seen = context.getStateStore(SEEN);
        }

        @Override
        void apply(byte[] value) throws IOException {
            Reservation event = JSON.readValue(value, Reservation.class);
            String counted = seen.get(event.reservationId());
            if (event.type().equals("reservation.cancelled")) {
                seen.put(event.reservationId(), CANCELLED);
                if (counted != null && !counted.equals(CANCELLED)) {
                    count(counted, -1);
                }
            } else if (counted == null) {
                String key = day(event.reservedAt()) + "|" + event.accommodationId();
                seen.put(event.reservationId(), key);
                count(key, 1);
            }
        }
    }
}
