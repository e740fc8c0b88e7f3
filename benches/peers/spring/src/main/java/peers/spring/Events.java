package peers.spring;

import java.time.DayOfWeek;
import java.time.Duration;
import java.time.LocalDate;
import java.time.OffsetDateTime;
import java.time.ZoneId;

/** The two kinds of event, and the Redis keys that they go to. */
final class Events {
    static final Duration RANKING_TTL = Duration.ofDays(35);
    static final Duration TIMING_TTL = Duration.ofDays(7);
    static final int MAX_SAMPLES = 1000;

    private static final ZoneId ZONE = ZoneId.of("Asia/Seoul");

    private Events() {}

    record Reservation(String type, String reservationId, long accommodationId, OffsetDateTime reservedAt) {
        LocalDate day() {
            return reservedAt.atZoneSameInstant(ZONE).toLocalDate();
        }

        int change() {
            return type.equals("reservation.cancelled") ? -1 : 1;
        }
    }

    record Timing(String method, String route, int status, double durationMs, OffsetDateTime occurredAt) {
        LocalDate day() {
            return occurredAt.atZoneSameInstant(ZONE).toLocalDate();
        }

        String name() {
            return method + " " + route;
        }
    }

    record Keys(String namespace) {
        String daily(LocalDate day) {
            return namespace + ":daily:" + day;
        }

        String weekly(LocalDate day) {
            return namespace + ":weekly:" + day.with(DayOfWeek.MONDAY);
        }

        String samples(LocalDate day) {
            return namespace + ":response-time:" + day;
        }

        String routes(LocalDate day) {
            return namespace + ":routes:" + day;
        }
    }
}
