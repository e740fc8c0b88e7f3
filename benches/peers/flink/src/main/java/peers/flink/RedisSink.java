package peers.flink;

import java.net.URI;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.operators.ProcessingTimeService;
import org.apache.flink.api.connector.sink2.Sink;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.api.connector.sink2.WriterInitContext;
import redis.clients.jedis.Jedis;
import redis.clients.jedis.Pipeline;
import redis.clients.jedis.Response;

/**
 * Writes the newest score of each item that changed, with one {@code ZADD} for each board, in one
 * pipeline. Scores are absolute, so writing them again after a recovery adds nothing twice.
 */
final class RedisSink implements Sink<Score> {
    /** The events that Redis has acknowledged. A local cluster's tasks all share this JVM. */
    static final AtomicLong STORED = new AtomicLong();

    private static final long serialVersionUID = 1;
    private static final Duration RETENTION = Duration.ofDays(35);

    private final URI address;
    private final String namespace;

    RedisSink(URI address, String namespace) {
        this.address = address;
        this.namespace = namespace;
    }

    @Override
    public SinkWriter<Score> createWriter(WriterInitContext context) {
        return new Writer(context.getProcessingTimeService());
    }

    private final class Writer implements SinkWriter<Score> {
        private final Jedis redis = new Jedis(address, 30_000);
        private final Map<String, Map<String, Double>> boards = new HashMap<>();
        private final ProcessingTimeService clock;
        private long events;

        Writer(ProcessingTimeService clock) {
            this.clock = clock;
        }

        @Override
        public void write(Score score, Context context) {
            if (boards.isEmpty() && events == 0) {
                // Scores come in bursts, one for each batch of sums, so a short wait gathers a whole one.
                clock.registerTimer(clock.getCurrentProcessingTime() + Job.BATCH_MILLIS / 2, time -> flush(false));
            }
            if (score.board != null) {
                boards.computeIfAbsent(score.board, board -> new HashMap<>()).put(score.item, (double) score.value);
            }
            events += score.events;
        }

        /** Flink calls this before each checkpoint too. */
        @Override
        public void flush(boolean endOfInput) {
            List<Response<Long>> replies = new ArrayList<>();
            try (Pipeline pipeline = redis.pipelined()) {
                boards.forEach((board, scores) -> {
                    String key = namespace + ":" + board;
                    replies.add(pipeline.zadd(key, scores));
                    if (scores.containsValue(0.0)) {
                        replies.add(pipeline.zremrangeByScore(key, 0, 0));
                    }
                    replies.add(pipeline.expire(key, RETENTION.toSeconds()));
                });
            }
            // An error is thrown only when its reply is read.
            replies.forEach(Response::get);
            boards.clear();
            STORED.addAndGet(events);
            events = 0;
        }

        @Override
        public void close() {
            redis.close();
        }
    }
}
