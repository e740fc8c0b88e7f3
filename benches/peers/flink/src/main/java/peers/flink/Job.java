package peers.flink;

import java.net.URI;
import java.nio.file.Path;
import java.time.Duration;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.flink.api.common.JobExecutionResult;
import org.apache.flink.api.common.eventtime.WatermarkStrategy;
import org.apache.flink.api.common.typeinfo.TypeInformation;
import org.apache.flink.configuration.CheckpointingOptions;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.configuration.ExecutionOptions;
import org.apache.flink.configuration.PipelineOptions;
import org.apache.flink.configuration.RestartStrategyOptions;
import org.apache.flink.configuration.StateBackendOptions;
import org.apache.flink.connector.kafka.source.KafkaSource;
import org.apache.flink.connector.kafka.source.enumerator.initializer.OffsetsInitializer;
import org.apache.flink.core.execution.CheckpointingMode;
import org.apache.flink.core.execution.JobClient;
import org.apache.flink.streaming.api.datastream.DataStream;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;

/**
 * One job on a local cluster, from its start to its stop.
 *
 * <pre>
 * Kafka, Decoder -> by id: Ledger, LocalSums -> by item: Totals, RedisSink
 * </pre>
 *
 * Views have no ids, so they skip the ledger and are summed before anything is shuffled. Orders of
 * several lines go through OrderLedger in place of Ledger, and visits through FirstVisits. Games are
 * not summed: Bests takes the place of LocalSums and Totals.
 */
final class Job {
    /** How long the sums, and then the sink, gather changes. */
    static final long BATCH_MILLIS = 100;

    /** Results do not wait for a checkpoint, so this only bounds what a crash would repeat. */
    private static final Duration CHECKPOINT_INTERVAL = Duration.ofSeconds(5);

    private final JobClient client;
    private final CompletableFuture<JobExecutionResult> result;
    private final int sharesOfAnEvent;

    Job(String brokers, URI redis, Path checkpoints, String namespace, String kind, String topic) throws Exception {
        int parallelism = Math.min(4, Runtime.getRuntime().availableProcessors());
        var flink = StreamExecutionEnvironment.createLocalEnvironment(parallelism, settings(checkpoints));
        flink.enableCheckpointing(CHECKPOINT_INTERVAL.toMillis(), CheckpointingMode.EXACTLY_ONCE);

        var input = new Input(flink, brokers, namespace, topic);
        DataStream<Change> changes = switch (kind) {
            case "timings" -> input.read(Decoder.ofChanges(kind));
            case "orders" -> input.read(Decoder.ofOrders()).keyBy(order -> order.id).process(new OrderLedger());
            case "visits" -> input.read(Decoder.ofChanges(kind)).keyBy(FirstVisits::key).process(new FirstVisits());
            default -> input.read(Decoder.ofChanges(kind)).keyBy(change -> change.id).process(new Ledger());
        };
        scores(changes, kind).sinkTo(new RedisSink(redis, namespace));

        sharesOfAnEvent = kind.equals("orders") ? OrderLedger.SHARES : 1;
        RedisSink.STORED.set(0);
        client = flink.executeAsync(namespace);
        result = client.getJobExecutionResult();
    }

    private static DataStream<Score> scores(DataStream<Change> changes, String kind) {
        if (kind.equals("games")) {
            return changes.keyBy(change -> change.item).process(new Bests());
        }
        return changes.transform("local sums", TypeInformation.of(Change.class), new LocalSums())
                .keyBy(change -> change.item)
                .process(new Totals(kind.equals("visits")));
    }

    private record Input(StreamExecutionEnvironment flink, String brokers, String group, String topic) {
        <T> DataStream<T> read(Decoder<T> decoder) {
            KafkaSource<T> source = KafkaSource.<T>builder()
                    .setBootstrapServers(brokers)
                    .setTopics(topic)
                    .setGroupId(group)
                    .setStartingOffsets(OffsetsInitializer.earliest())
                    .setValueOnlyDeserializer(decoder)
                    .setProperty("max.poll.records", "5000")
                    .build();
            return flink.fromSource(source, WatermarkStrategy.noWatermarks(), topic);
        }
    }

    private static Configuration settings(Path checkpoints) {
        return new Configuration()
                // The fastest backend, and the one advised for state that fits the heap.
                .set(StateBackendOptions.STATE_BACKEND, "hashmap")
                .set(CheckpointingOptions.CHECKPOINTS_DIRECTORY, checkpoints.toUri().toString())
                .set(PipelineOptions.OBJECT_REUSE, true)
                // Fails rather than fall back on Kryo, which is slow.
                .set(PipelineOptions.GENERIC_TYPES, false)
                // At the default, the last events of a drain would wait 100 ms at each shuffle.
                .set(ExecutionOptions.BUFFER_TIMEOUT, Duration.ofMillis(20))
                // A restart would spoil the timing, and count some events twice as progress.
                .set(RestartStrategyOptions.RESTART_STRATEGY, "none");
    }

    /** Events whose whole effect is in Redis. */
    long progress() throws Exception {
        if (result.isDone()) {
            throw new IllegalStateException("the job has ended: " + result.get());
        }
        return RedisSink.STORED.get() / sharesOfAnEvent;
    }

    void stop() throws Exception {
        client.cancel();
        result.handle((ended, cancelled) -> null).get(45, TimeUnit.SECONDS);
    }
}
