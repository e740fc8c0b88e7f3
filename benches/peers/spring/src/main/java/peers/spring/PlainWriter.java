package peers.spring;

import java.time.LocalDate;
import java.util.List;
import org.springframework.core.io.ClassPathResource;
import org.springframework.data.redis.core.StringRedisTemplate;
import org.springframework.data.redis.core.script.RedisScript;
import org.springframework.stereotype.Component;
import peers.spring.Events.Keys;
import peers.spring.Events.Reservation;
import peers.spring.Events.Timing;

/** One Lua script for each event. */
@Component
class PlainWriter {
    private static final RedisScript<Long> RESERVATION = script("reservation.lua");
    private static final RedisScript<Long> TIMING = script("timing.lua");

    private final StringRedisTemplate redis;

    PlainWriter(StringRedisTemplate redis) {
        this.redis = redis;
    }

    void reservation(Keys keys, Reservation event) {
        LocalDate day = event.day();
        redis.execute(
                RESERVATION,
                List.of(keys.daily(day), keys.weekly(day)),
                Long.toString(event.accommodationId()),
                Integer.toString(event.change()),
                Long.toString(Events.RANKING_TTL.toSeconds()));
    }

    void timing(Keys keys, Timing event) {
        LocalDate day = event.day();
        redis.execute(
                TIMING,
                List.of(keys.samples(day), keys.routes(day)),
                Double.toString(event.durationMs()),
                event.name(),
                Integer.toString(Events.MAX_SAMPLES),
                Long.toString(Events.TIMING_TTL.toSeconds()));
    }

    /** Given a resource instead of text, Spring would look at the file again for every call. */
    private static RedisScript<Long> script(String name) {
        String text = RedisScript.of(new ClassPathResource(name), Long.class).getScriptAsString();
        return RedisScript.of(text, Long.class);
    }
}
