package peers.spring;

import java.time.LocalDate;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.function.Consumer;
import java.util.stream.Collectors;
import org.springframework.data.redis.connection.StringRedisConnection;
import org.springframework.data.redis.connection.lettuce.LettuceConnection.PipeliningFlushPolicy;
import org.springframework.data.redis.connection.lettuce.LettuceConnectionFactory;
import org.springframework.data.redis.core.RedisCallback;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.stereotype.Component;
import peers.spring.Events.Keys;
import peers.spring.Events.Reservation;
import peers.spring.Events.Timing;

/** Sums a batch in memory and writes it in one pipeline. */
@Component
class TunedWriter {
    private final StringRedisTemplate redis;

    TunedWriter(StringRedisTemplate redis) {
        this.redis = redis;
        // By default every command of a pipeline is a write to the socket.
        var connections = (LettuceConnectionFactory) redis.getRequiredConnectionFactory();
        connections.setPipeliningFlushPolicy(PipeliningFlushPolicy.flushOnClose());
    }

    void reservations(Keys keys, List<Reservation> batch) {
        Map<LocalDate, Map<Long, Integer>> days = new HashMap<>();
        for (Reservation event : batch) {
            Map<Long, Integer> changes = days.computeIfAbsent(event.day(), day -> new HashMap<>());
            changes.merge(event.accommodationId(), event.change(), Integer::sum);
        }
        pipeline(connection -> days.forEach((day, changes) -> {
            for (String key : List.of(keys.daily(day), keys.weekly(day))) {
                changes.forEach((id, change) -> connection.zIncrBy(key, change.doubleValue(), id.toString()));
                connection.expire(key, Events.RANKING_TTL.toSeconds());
            }
        }));
    }

    void timings(Keys keys, List<Timing> batch) {
        Map<LocalDate, List<Timing>> days = batch.stream().collect(Collectors.groupingBy(Timing::day));
        pipeline(connection -> days.forEach((day, events) -> {
            String samples = keys.samples(day);
            String routes = keys.routes(day);
            String[] newest = events.stream()
                    .skip(Math.max(0, events.size() - Events.MAX_SAMPLES))
                    .map(event -> Double.toString(event.durationMs()))
                    .toArray(String[]::new);
            connection.rPush(samples, newest);
            connection.lTrim(samples, -Events.MAX_SAMPLES, -1);
            Map<String, Long> counts =
                    events.stream().collect(Collectors.groupingBy(Timing::name, Collectors.counting()));
            counts.forEach((route, count) -> connection.hIncrBy(routes, route, count.longValue()));
            connection.expire(samples, Events.TIMING_TTL.toSeconds());
            connection.expire(routes, Events.TIMING_TTL.toSeconds());
        }));
    }

    private void pipeline(Consumer<StringRedisConnection> commands) {
        RedisCallback<Object> callback = connection -> {
            commands.accept((StringRedisConnection) connection);
            return null;
        };
        redis.executePipelined(callback);
    }
}
